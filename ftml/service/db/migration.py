"""Bringing the database's schema up to date."""

import sqlalchemy as sa

from ftml.errors import InputError
from ftml.service.db.database import Database
from ftml.service.db.schema import COUNTED_EVENTS, REVISION, counters, metadata

# Alembic's record of the revision that a database is at.
_VERSION = sa.Table(
    "alembic_version",
    sa.MetaData(),
    sa.Column("version_num", sa.String(32)),
    sa.PrimaryKeyConstraint("version_num", name="alembic_version_pkc"),
)


def require_schema(database: Database, upgrade: bool) -> None:
    """Set up a new or local database. A shared one is upgraded only when its operator asks."""
    with database.read() as connection:
        found = _revision(connection)
    if found == REVISION:
        return
    if found is not None and not (upgrade or database.is_sqlite):
        raise InputError("", f"the database has schema {found}, not {REVISION}: run `ftml migrate`")
    with database.write(alone=True) as connection:
        found = _revision(connection)  # Another process may have been here in the meantime.
        if found is None:
            _create(connection)
        elif found != REVISION:
            migrate(connection)


def migrate(connection: sa.Connection) -> None:
    """Apply the migrations that the database lacks."""
    from alembic import command
    from alembic.config import Config
    from alembic.util import CommandError

    config = Config()
    config.set_main_option("script_location", "ftml_migrations:.")
    config.attributes["connection"] = connection
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        raise InputError("", f"the database belongs to a newer ftml: {error}") from None


def _revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table(_VERSION.name):
        return None
    revision: str | None = connection.scalar(_VERSION.select())
    return revision


def _create(connection: sa.Connection) -> None:
    """Make the latest tables directly, which is far quicker than loading Alembic to replay them."""
    metadata.create_all(connection, checkfirst=False)
    connection.execute(counters.insert(), [{"name": name, "value": 0} for name in COUNTED_EVENTS])
    _VERSION.create(connection, checkfirst=True)
    connection.execute(_VERSION.insert(), {"version_num": REVISION})
