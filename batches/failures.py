"""What follows an error in the work on a batch. An outage is waited out; anything else is tried three times."""

import errno
import time
from contextlib import suppress

from promptmill.batches import lifecycle
from promptmill.batches.kinds.base import line_error
from promptmill.core.process.troubles import Stall, Trouble
from promptmill.core.records import GIVEN_UP
from promptmill.ledger import batches
from promptmill.ledger.database import UNAVAILABLE, Database, describe
from promptmill.ledger.outages import is_sqlite_outage

PAUSE_S = 1.0
MOST_FAULTS = 3
# Not every OSError, since libraries also raise it for a damaged file. ENOENT is how `tempfile` says "no room anywhere".
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO, errno.ENOENT, errno.EMFILE, errno.ENFILE)


class Failures:
    def __init__(self, database: Database, batch_id: str) -> None:
        self.faults = 0  # in a row
        self.next_try_at = 0.0
        self.stall: Stall | None = None  # also where the database is too full to be told
        self._database, self._batch_id = database, batch_id
        self._no_database = Trouble("database_unavailable", f"{batch_id} waits for the database")
        self._no_disk = Trouble("disk_unavailable", f"{batch_id} waits for the API's temporary folder (TMPDIR)")
        self._fault = Trouble("internal_error", f"Work on {batch_id} hit a fault of the service, and is tried again")

    def forget(self) -> None:
        self.faults, self.next_try_at, self.stall = 0, 0, None

    def meet(self, error: BaseException) -> None:
        self.next_try_at = time.monotonic() + PAUSE_S
        if isinstance(error, UNAVAILABLE):
            (trouble := self._no_database).note(describe(error))
        elif getattr(error, "errno", None) in _DISK_ERRORS or is_sqlite_outage(error):
            (trouble := self._no_disk).note(error)
        else:
            self.faults += 1
            (trouble := self._fault).note(type(error).__name__, error)
        self.stall = trouble.stall
        with suppress(*UNAVAILABLE), self._database.write() as connection:
            batches.change(connection, self._batch_id, trouble=trouble.stall)
            if trouble is self._fault and self.faults >= MOST_FAULTS:
                message = f"The service hit a fault of its own ({type(error).__name__}); its log has the details."
                lifecycle.give_up(connection, self._batch_id, line_error(GIVEN_UP, message))
