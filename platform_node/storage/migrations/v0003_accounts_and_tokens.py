"""Accounts for the node's pages, and tokens for its HTTP interface."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "accounts",
        sa.Column("name", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("password_hash", "role", "invitation")),
    )
    op.create_table(
        "tokens",
        sa.Column("id", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("digest", "account", "label")),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("made_by", "made_at")),
        sa.Column("used_on", sa.Text),
    )
