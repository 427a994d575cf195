"""What this site allows, and what it has spent."""
