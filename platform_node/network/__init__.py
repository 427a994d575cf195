"""The way to the coordinator: joining, the one stream, and finding out why either fails."""
