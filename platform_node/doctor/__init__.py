"""Finds out why a node cannot do its work: its way to the coordinator, its exports and its studies."""
