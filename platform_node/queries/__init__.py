"""What people ask of a build. Each kind of query is one module."""
