"""The gRPC port: TLS, logins, and the calls that a node may make."""
