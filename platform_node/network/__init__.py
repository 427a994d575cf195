"""The way to the coordinator: joining, and the one stream."""
