"""The model for wide, sparse studies: a low-rank factor model from per-item private sums."""
