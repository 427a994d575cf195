"""Keeps the links for new operators, and who made each site's invite."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("operators", sa.Column("invitation", sa.Text, nullable=False, server_default=""))
    op.add_column("sites", sa.Column("invited_by", sa.Text))
    # An invite's entry in the audit log starts with the site's name and a comma.
    op.execute(
        "UPDATE sites SET invited_by = (SELECT actor FROM audit WHERE action = 'invite' "
        "AND substr(detail, 1, length(sites.name) + 1) = sites.name || ',' ORDER BY number DESC LIMIT 1)"
    )
