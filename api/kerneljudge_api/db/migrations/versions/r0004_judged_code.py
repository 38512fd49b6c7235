"""Give each evaluation the code that it judged, and a mark for a result that was overturned."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("evaluations", sa.Column("code_is_source", sa.Boolean))
    op.add_column("evaluations", sa.Column("extracted_code", sa.Text))
    op.add_column("evaluations", sa.Column("is_overturned", sa.Boolean))
