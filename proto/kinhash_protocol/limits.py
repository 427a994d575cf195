"""Every size, rate and time limit, with its reason. Input past one gets a quick refusal."""

# Studies
STUDY_FILE_BYTES = 1_000_000  # a manifest travels in one message
SITES = 100  # key agreement grows with the square of this
COLUMNS = 1_000
FEATURES = 2_000  # columns with each category's levels counted singly; the covariance is this squared
LEVELS = 200
ITEMS = 20_000  # a neighbour answer holds several sums per item in one message
NAME_CHARS = 200
TABLES = 64
BITS = 48  # a bucket and its table share one 64-bit word
CANDIDATES = 200_000

# A site's records
RECORDS = 20_000_000  # record ids, one per record and table, fit 32 bits
ID_BYTES = 128

# Queries
MATCHES = 50  # the largest k of a search
SIM_SET = 100_000  # the most matches that `--all` returns from one site
NEIGHBOURS = 100  # how many records a prediction averages over in the tuned scheme
PROBES = 8_192  # tokens in one query
CLUSTERS = 20
SKETCH_BITS = 2_048
