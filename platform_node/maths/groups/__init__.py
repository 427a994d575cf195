"""What each site freezes at a build, with noise, and the neighbour means and cohorts made of it."""
