"""A hospital's node: holds its records and keys, builds, asks and answers."""
