"""Kinhash beside the tools that a user would pick if they could pool the plaintext."""
