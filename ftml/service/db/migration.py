"""Bringing the database's schema up to date."""

import sqlalchemy as sa

from ftml.errors import InputError
from ftml.service.db.database import Database
from ftml.service.db.schema import REVISION


def _migrate(database: Database) -> None:
    from alembic import command
    from alembic.config import Config
    from alembic.util import CommandError

    config = Config()
    config.set_main_option("script_location", "ftml_migrations:.")
    with database.write(alone=True) as connection:
        config.attributes["connection"] = connection
        try:
            command.upgrade(config, "head")
        except CommandError as error:
            raise InputError("", f"the database belongs to a newer ftml: {error}") from None


def require_schema(database: Database, upgrade: bool) -> None:
    """Set up a new or local database. A shared one is upgraded only when its operator asks."""
    with database.read() as connection:
        found = None
        if sa.inspect(connection).has_table("alembic_version"):
            found = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
    if found == REVISION:
        return
    if found is not None and not (upgrade or database.is_sqlite):
        raise InputError("", f"the database has schema {found}, not {REVISION}: run `ftml migrate`")
    _migrate(database)
