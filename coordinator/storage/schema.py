"""The coordinator's tables. A change here needs a step in `migrations/`."""

from sqlalchemy import BigInteger, Boolean, Column, Integer, LargeBinary, MetaData, Table, Text, text

from kinhash_server.storage.audit import audit_table

metadata = MetaData()

# The address, and the certificates with their keys.
settings = Table(
    "settings",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

sites = Table(
    "sites",
    metadata,
    Column("name", Text, primary_key=True),
    Column("standing", Text, nullable=False),
    Column("invite_digest", LargeBinary, nullable=False),
    Column("invite_expires", Text, nullable=False),
    Column("member", LargeBinary),
    Column("last_seen", Text),
    Column("software", Text),
    Column("invited_by", Text),
)

# The signing keys of revoked nodes, which no later invite lets back in.
revoked_keys = Table("revoked_keys", metadata, Column("signing_key", LargeBinary, primary_key=True))

studies = Table(
    "studies",
    metadata,
    Column("name", Text, primary_key=True),
    Column("study_json", Text, nullable=False),
    Column("revision", Integer, nullable=False),
    Column("awaits_sites", Boolean, nullable=False),  # a manifest needs every member's keys
    Column("closed", Boolean, nullable=False),
)

builds = Table(
    "builds",
    metadata,
    Column("fingerprint", LargeBinary, primary_key=True),
    Column("study", Text, nullable=False),
    Column("manifest", LargeBinary, nullable=False),
    Column("phase", Integer, nullable=False),
    Column("since", Text, nullable=False),
)

memberships = Table(
    "memberships",
    metadata,
    Column("fingerprint", LargeBinary, primary_key=True),
    Column("site", Text, primary_key=True),
    Column("approval", LargeBinary),
    Column("has_left", Boolean, nullable=False),
    Column("upload", Text),
    Column("uploaded_at", Text),
    Column("records", BigInteger),
    Column("upload_bytes", BigInteger),
)

upload_parts = Table(
    "upload_parts",
    metadata,
    Column("fingerprint", LargeBinary, primary_key=True),
    Column("site", Text, primary_key=True),
    Column("part", Integer, primary_key=True, autoincrement=False),
    Column("content", LargeBinary, nullable=False),
)

# Who may log in to the console, and who has been sent a link to choose a password.
operators = Table(
    "operators",
    metadata,
    Column("name", Text, primary_key=True),
    Column("password_hash", Text, nullable=False),
    Column("invitation", Text, nullable=False, server_default=text("''")),
)

audit = audit_table(metadata)
