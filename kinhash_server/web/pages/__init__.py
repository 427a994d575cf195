"""The pages that every application has."""
