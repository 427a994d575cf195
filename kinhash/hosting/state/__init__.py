"""What a home holds: its lock and its database."""
