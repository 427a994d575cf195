"""Hashing records into tables, probing them and ranking candidates. docs/hashing.md is the specification."""
