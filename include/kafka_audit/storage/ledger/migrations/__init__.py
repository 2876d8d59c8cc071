"""Alembic scripts. A new revision takes the next number and raises `database.REVISION`."""
