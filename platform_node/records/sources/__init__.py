"""One module for each kind of export. Each gives a `Table`, and none interprets a value."""
