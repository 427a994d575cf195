"""Reads a site's export, maps it onto the study and checks every value."""
