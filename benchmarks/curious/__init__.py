"""What each curious party can work out from what it really sees. `benchmarks.privacy` runs them."""
