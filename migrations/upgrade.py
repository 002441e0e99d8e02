from pathlib import Path

from sqlalchemy.exc import DBAPIError

from promptmill.core.errors import SetupError
from promptmill.ledger.database import Database, describe
from promptmill.ledger.tables import SCHEMA_REVISION


def upgrade(database: Database) -> bool:
    """Bring the schema up to date in one transaction. Returns whether there was anything to do."""
    if database.revision() == SCHEMA_REVISION:
        return False
    from alembic import command  # slow to import, and seldom needed
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", "promptmill:migrations")
    try:
        if database.is_sqlite:
            Path(database.url.database or "").parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with database.read() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        with database.write() as connection:
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
    except (DBAPIError, OSError) as error:
        raise SetupError(f"Cannot set up the database {database}: {describe(error)}") from error
    return True
