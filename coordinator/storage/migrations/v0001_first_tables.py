"""The coordinator's first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "settings",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("value", sa.Text, nullable=False),
    )
    op.create_table(
        "sites",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("standing", sa.Text, nullable=False),
        sa.Column("invite_digest", sa.LargeBinary, nullable=False),
        sa.Column("invite_expires", sa.Text, nullable=False),
        sa.Column("member", sa.LargeBinary),
        sa.Column("last_seen", sa.Text),
        sa.Column("software", sa.Text),
    )
    op.create_table("revoked_keys", sa.Column("signing_key", sa.LargeBinary, primary_key=True))
    op.create_table(
        "studies",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("study_json", sa.Text, nullable=False),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("awaits_sites", sa.Boolean, nullable=False),
        sa.Column("closed", sa.Boolean, nullable=False),
    )
    op.create_table(
        "builds",
        sa.Column("fingerprint", sa.LargeBinary, primary_key=True),
        sa.Column("study", sa.Text, nullable=False),
        sa.Column("manifest", sa.LargeBinary, nullable=False),
        sa.Column("phase", sa.Integer, nullable=False),
        sa.Column("since", sa.Text, nullable=False),
    )
    op.create_table(
        "memberships",
        sa.Column("fingerprint", sa.LargeBinary, primary_key=True),
        sa.Column("site", sa.Text, primary_key=True),
        sa.Column("approval", sa.LargeBinary),
        sa.Column("has_left", sa.Boolean, nullable=False),
        sa.Column("upload", sa.Text),
        sa.Column("uploaded_at", sa.Text),
        sa.Column("records", sa.BigInteger),
        sa.Column("upload_bytes", sa.BigInteger),
    )
    op.create_table(
        "upload_parts",
        sa.Column("fingerprint", sa.LargeBinary, primary_key=True),
        sa.Column("site", sa.Text, primary_key=True),
        sa.Column("part", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "operators",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("password_hash", sa.Text, nullable=False),
    )
    op.create_table(
        "audit",
        sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("at", sa.Text, nullable=False),
        sa.Column("actor", sa.Text, nullable=False),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("study", sa.Text, nullable=False),
        sa.Column("detail", sa.Text, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
    )
