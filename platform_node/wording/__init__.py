"""A review and a cohort in plain words and pictures, for the node's pages and for reports alike."""
