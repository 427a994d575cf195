"""Makes a backup of either side, and restores a node or a coordinator from one."""
