"""A study's life at this site: offer, approval, keys, private sums, build, upload and refresh."""
