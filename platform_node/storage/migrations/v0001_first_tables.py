"""The node's first tables."""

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
        "builds",
        sa.Column("fingerprint", sa.LargeBinary, primary_key=True),
        sa.Column("study", sa.Text, nullable=False),
        sa.Column("standing", sa.Text, nullable=False),
        sa.Column("epsilon", sa.Float, nullable=False),
        sa.Column("charged", sa.Boolean, nullable=False),
        sa.Column("approved_at", sa.Text, nullable=False),
        sa.Column("approved_by", sa.Text, nullable=False),
        sa.Column("answers_queries", sa.Boolean, nullable=False),
        sa.Column("sites_left", sa.Text),
        sa.Column("manifest", sa.LargeBinary),
        sa.Column("source", sa.Text),
        sa.Column("mapping", sa.Text),
        sa.Column("secret", sa.LargeBinary),
        sa.Column("keys", sa.LargeBinary),
        sa.Column("data_at", sa.Text),
        sa.Column("built_at", sa.Text),
        sa.Column("records_name", sa.Text),
        sa.Column("model_name", sa.Text),
        sa.Column("index_name", sa.Text),
    )
    op.create_table(
        "journal",
        sa.Column("fingerprint", sa.LargeBinary, primary_key=True),
        sa.Column("step", sa.Text, primary_key=True),
        sa.Column("recipient", sa.Text, primary_key=True),
        sa.Column("part", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("parts", sa.Integer, nullable=False),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "answers",
        sa.Column("stem", sa.Text, primary_key=True),
        sa.Column("fingerprint", sa.LargeBinary, nullable=False),
        sa.Column("study", sa.Text, nullable=False),
        sa.Column("asker", sa.Text, nullable=False),
        sa.Column("at", sa.Integer, nullable=False),
        sa.Column("ids", sa.Text),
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
