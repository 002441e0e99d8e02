from pathlib import Path

from sqlalchemy.exc import DBAPIError

from promptmill.core.errors import SetupError
from promptmill.ledger.database import UNAVAILABLE, Database, describe
from promptmill.ledger.tables import SCHEMA_REVISION


def upgrade(database: Database) -> bool:
    """Bring the schema up to date in one transaction. Returns whether there was anything to do."""
    if (stored := database.revision()) == SCHEMA_REVISION:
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
            if not database.is_sqlite:  # a migration may work for long between two statements
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
    except (DBAPIError, *UNAVAILABLE, OSError, ValueError) as error:
        verb = "migrate" if stored else "set up"
        raise SetupError(f"Cannot {verb} the database {database}: {describe(error)}") from error
    return True
