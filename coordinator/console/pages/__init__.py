"""One module for each part of the console's menu."""
