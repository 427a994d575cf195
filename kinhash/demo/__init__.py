"""A federation of three made-up hospitals."""
