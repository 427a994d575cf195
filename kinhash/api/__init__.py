"""The Python API: a site, a simulated federation, and the files that they read and write."""
