"""Kinhash."""
