"""Runs a node or a coordinator in a home, and reaches the one that is running there."""
