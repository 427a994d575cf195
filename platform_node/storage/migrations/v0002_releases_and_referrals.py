"""Frozen releases, references that outlast an amendment, the refresh schedule, and referrals."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for column in (
        sa.Column("release_name", sa.Text),
        sa.Column("reference_keys", sa.LargeBinary),
        sa.Column("ended_at", sa.Integer),
        sa.Column("baseline", sa.Text),
        sa.Column("outgrown", sa.Text),
        sa.Column("scheduled_at", sa.Integer),
        sa.Column("refresh_failed", sa.Boolean),
    ):
        op.add_column("builds", column)
    op.add_column("answers", sa.Column("patients", sa.Integer, nullable=False, server_default="1"))
    op.create_table(
        "referrals",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("site", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("study", "direction", "state")),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("person", "message", "replier", "reply")),
        sa.Column("undelivered", sa.Boolean, nullable=False),
        sa.Column("sent_at", sa.Integer, nullable=False),
        sa.Column("closed_at", sa.Integer),
        sa.Column("fingerprint", sa.LargeBinary, nullable=False),
        sa.Column("position", sa.LargeBinary),
        sa.Column("patient", sa.Text),
        sa.Column("patient_values", sa.JSON, nullable=False),
        sa.Column("shared", sa.JSON, nullable=False),
    )
