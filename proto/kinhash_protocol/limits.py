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
DATA_BYTES = 4_000_000_000  # a file, once unpacked; it is held in memory while it is read
BACKUP_BYTES = 500_000_000_000  # about ten studies of the largest size
WORKBOOK_BYTES = 500_000_000  # an Excel file, once unpacked, which takes minutes to read
CELLS = 1_000_000_000  # rows times the columns that are read: 8 GB as numbers
FILE_COLUMNS = 20_000  # a little more than a spreadsheet holds
ROW_BYTES = 4_000_000  # one row of text or one FHIR resource
TITLE_ROWS = 100  # how far down a header is looked for
EXPANSION = 200  # unpacked size over packed size: real exports stay far below it, and a bomb far above
EXPANSION_FREE_BYTES = 32_000_000  # a file that unpacks to less is harmless at any ratio

# Queries
MATCHES = 50  # the largest k of a search
SIM_SET = 100_000  # the most matches that `--all` returns from one site
NEIGHBOURS = 100  # how many records a prediction averages over in the tuned scheme
TOKENS = 8_192  # in one query, so that a hundred sites' counts fit one message
PATIENTS = 1_000_000  # in one call
EXACT_PATIENTS = 256  # in one message of an exact search, which a site must answer within QUERY_SECONDS
CLUSTERS = 20
FINDINGS_BYTES = 500_000  # what one site tells the asker: a sum and a count per feature and cluster
GROUP_PART_BYTES = 400_000  # one site's groups for one smallest region
QUERY_SECONDS = 5.0  # sites that have not answered by then are named in the result
REFERENCE_DAYS = 30
REFERRAL_DAYS = 30  # how long a referral waits for its reply, and how long it is kept after that
MESSAGE_CHARS = 4_000  # a referral's message or reply
REFERRAL_BYTES = 200_000  # a referral or a reply, with its values; it travels in one call
PADDED_BYTES = 2**15  # and is padded to this or a higher power of two, so that its size shows no value
KEPT_REGION_BYTES = 64 * 2**20  # other sites' counts and groups that a node keeps for a build
DRAWS = 200  # multiple imputations in one call; twenty to a hundred are usual
FILL_CELLS = 500_000_000  # a filled table has no gaps, so it is 4 GB at this size

# The link
PROTOCOL_VERSION = 2
MESSAGE_BYTES = 4 * 2**20  # gRPC's default, which proxies and load balancers expect
LOGIN_BYTES = 8_192  # a message before the login; the largest, a join, holds 1,400
CALL_BYTES = 2**18  # the largest are a part, and a query with all its tokens and seals
PART_BYTES = 2**17  # small enough that a heartbeat gets past it on a link of 0.5 Mbit/s
PARTS_IN_FLIGHT = 8  # keeps a link with 50 ms of delay busy
FRAMES_PER_MESSAGE = 256
CALLS_IN_FLIGHT = 1_024  # per stream
QUERIES_IN_FLIGHT = 128  # per asking site; its node queues the rest
QUEUE_BYTES = 16 * 2**20  # waiting to be sent on one stream, and as much again of parts
UPLOAD_BYTES = 512 * 2**20  # about 44 million buckets from one site
BUILD_MESSAGE_BYTES = 256 * 2**20
INVITE_BYTES = 32_768
JOIN_SECONDS = 15.0  # how long a join waits for a coordinator that is still starting
HEARTBEAT_SECONDS = 2.0
SILENCE_SECONDS = 5.0  # two missed heartbeats; a dead link is replaced, and work goes on, within ten
RETRY_SECONDS = 2.0  # the longest pause before a node tries a failed step again
LOGIN_SECONDS = 5.0
REDIAL_SECONDS = 1.5  # a site whose stream was cut this recently is waited for, not reported offline
LOGINS_PER_SECOND = 50  # per network address, in bursts of up to four seconds' worth
CONNECTIONS = 4_096  # to the coordinator; one with no stream is closed within a minute

# The HTTP interface
INTERFACE_JSON_BYTES = 64 * 2**20  # about 100,000 newcomers in one call
INTERFACE_EXPORT_BYTES = 16 * CELLS + RECORDS * ID_BYTES  # the largest export, as a steward hands it over

# The web applications and the monitoring port
WEB_CONNECTIONS = 256  # on each port, so that idle ones cannot use up the files that nodes need
WEB_REQUEST_SECONDS = 60.0  # a peer that keeps a connection waiting this long is cut
WEB_HEAD_BYTES = 2**20  # received before a request's headers are complete
FORM_BYTES = 16_384  # unless its page makes room for more
FORM_FIELDS = 10_000
REPEAT_SECONDS = 30.0  # the same form again within this time is a double click
LOCKOUT_ENTRY_SECONDS = 300.0  # one audit entry for a name in this time, so that guesses cannot fill the log
PASSWORD_CHARS = (12, 256)
PASSWORD_TRIES = (5, 30.0)  # for a name from one address: this many at once, then one in so many seconds
LINK_SECONDS = 3_600
SESSION_IDLE_SECONDS = 1_800  # a page that updates itself does not count as use
SESSION_SECONDS = 12 * 3_600
SESSIONS = 1_000  # and as many unused links; the oldest go first

# The node's pages
ACCOUNT_TOKENS = 20
PATIENTS_FOUND = 10  # shown for the start of an id that is typed
EXPORTS_LISTED = 500
JOBS_AT_ONCE = 2  # each is a process that can hold a whole table
JOBS_WAITING = 3  # for each person, those that are running included
JOBS_KEPT = 10  # for each person
JOB_SECONDS = 3_600  # how long a job may run, and how long its result is kept after that
