"""Alembic's entry point. `ftml.service.db.migration` lends it a connection that holds the lock."""

from alembic import context

from ftml.service.db.schema import metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    transactional_ddl=True,
)
context.run_migrations()
