"""The operator's console. Its pages load FastAPI; `operators`, `access` and `address` do not."""
