"""Hashing, private sums and models, as functions over arrays. No I/O."""
