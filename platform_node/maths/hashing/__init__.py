"""Hashing records into buckets, and searching with them. docs/hashing.md explains the parts."""
