"""The operator's console: its pages, on the frame and the logins of `kinhash_server.web`."""
