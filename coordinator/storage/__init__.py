"""What the coordinator keeps: its database, and the state and merged tables loaded from it."""
