"""Runs a node or a coordinator in a home: its lock, database, control port and event loop."""
