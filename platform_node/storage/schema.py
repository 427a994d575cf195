"""The node's tables. A change here needs a step in `migrations/`."""

from sqlalchemy import JSON, Boolean, Column, Float, Integer, LargeBinary, MetaData, Table, Text

from kinhash_server.storage.audit import audit_table

metadata = MetaData()

# The site's name, the node's secret, and where the coordinator is.
settings = Table(
    "settings",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

# A row for every approval that this site ever gave. Rows are never deleted: they are the privacy ledger.
builds = Table(
    "builds",
    metadata,
    Column("fingerprint", LargeBinary, primary_key=True),
    Column("study", Text, nullable=False),
    Column("standing", Text, nullable=False),
    Column("epsilon", Float, nullable=False),
    Column("charged", Boolean, nullable=False),  # a sum has been prepared, so the whole epsilon counts
    Column("approved_at", Text, nullable=False),
    Column("approved_by", Text, nullable=False),
    Column("answers_queries", Boolean, nullable=False),
    Column("sites_left", Text),  # JSON; only ever added to
    Column("manifest", LargeBinary),
    Column("source", Text),
    Column("mapping", Text),
    Column("secret", LargeBinary),
    Column("keys", LargeBinary),
    Column("data_at", Text),  # when the source was last changed, or read
    Column("built_at", Text),
    # Names of sets of arrays.
    Column("records_name", Text),
    Column("model_name", Text),
    Column("index_name", Text),
    Column("release_name", Text),  # the noisy counts and groups, which are drawn once
    # An amended build keeps these keys, and its model, for as long as its references last.
    Column("reference_keys", LargeBinary),
    Column("ended_at", Integer),  # seconds since 1970
    Column("baseline", Text),  # JSON: what the records were like at the build
    Column("outgrown", Text),  # how they differ now, if by much
    Column("scheduled_at", Integer),  # when the schedule last tried a refresh
    Column("refresh_failed", Boolean),  # whether that failed, and none has succeeded since
)

# Sealed build messages, stored before anyone can fetch them.
journal = Table(
    "journal",
    metadata,
    Column("fingerprint", LargeBinary, primary_key=True),
    Column("step", Text, primary_key=True),
    Column("recipient", Text, primary_key=True),
    Column("part", Integer, primary_key=True, autoincrement=False),
    Column("parts", Integer, nullable=False),
    Column("content", LargeBinary, nullable=False),
)

# A row for every answer. It refuses a replay, counts towards the quota, and resolves references.
answers = Table(
    "answers",
    metadata,
    Column("stem", Text, primary_key=True),
    Column("fingerprint", LargeBinary, nullable=False),
    Column("study", Text, nullable=False),
    Column("asker", Text, nullable=False),
    Column("at", Integer, nullable=False),  # seconds since 1970
    Column("ids", Text),  # JSON, best match first; cleared when the references expire
    Column("patients", Integer, nullable=False, server_default="1"),  # what it counts towards the quota
)

referrals = Table(
    "referrals",
    metadata,
    Column("id", Text, primary_key=True),
    Column("site", Text, primary_key=True),  # the other one
    *(Column(name, Text, nullable=False) for name in ("study", "direction", "state")),
    *(Column(name, Text, nullable=False) for name in ("person", "message", "replier", "reply")),
    Column("undelivered", Boolean, nullable=False),  # this site's referral or reply awaits its receipt
    Column("sent_at", Integer, nullable=False),  # seconds since 1970
    Column("closed_at", Integer),
    Column("fingerprint", LargeBinary, nullable=False),  # the build that `position` belongs to
    Column("position", LargeBinary),
    Column("patient", Text),  # the id of an own patient who was referred; it never leaves
    Column("patient_values", JSON, nullable=False),
    Column("shared", JSON, nullable=False),  # the reply's matches; those of this site have their `id` too
)

# An account holds an invitation while its owner is to choose a password.
accounts = Table(
    "accounts",
    metadata,
    Column("name", Text, primary_key=True),
    *(Column(name, Text, nullable=False) for name in ("password_hash", "role", "invitation")),
)

tokens = Table(
    "tokens",
    metadata,
    Column("id", Text, primary_key=True),
    *(Column(name, Text, nullable=False) for name in ("digest", "account", "label", "made_by", "made_at")),
    Column("used_on", Text),  # the last day
)

audit = audit_table(metadata)
