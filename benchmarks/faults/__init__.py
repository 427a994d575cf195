"""Seeded faults against a coordinator and nodes that run as real processes on loopback."""
