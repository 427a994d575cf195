"""The model for studies with [columns]. docs/model.md describes it."""
