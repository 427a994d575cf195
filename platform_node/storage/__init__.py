"""What a node keeps: its database, and large arrays beside it."""
