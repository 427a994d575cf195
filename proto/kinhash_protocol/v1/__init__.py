"""Version 1 of the wire protocol. The modules here are generated from the .proto files."""
