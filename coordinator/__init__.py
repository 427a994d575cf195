"""The coordinator: enrols sites, keeps studies, merges their tables and routes queries."""
