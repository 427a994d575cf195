"""What a node and the coordinator both run on: storage, the web layer and certificates."""
