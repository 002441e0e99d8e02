"""Alembic's entry point. `upgrade` hands it a connection that already holds the write lock."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.config.attributes["stored_revision"] = context.get_context().get_current_revision()
context.run_migrations()
