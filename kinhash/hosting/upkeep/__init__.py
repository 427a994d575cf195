"""Keeps a node going: the doctor, and scheduled refreshes."""
