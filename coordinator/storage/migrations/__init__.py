"""Alembic steps, one a file, named `v0002_subject.py` for revision "0002". A released step never changes."""
