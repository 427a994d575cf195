"""Routed queries. Each kind is one module."""
