"""Programs and the supervisor read the service's output line by line, while several threads write it."""

import io
import os
from contextlib import redirect_stderr

from promptmill.core.process.logs import say_ready
from promptmill.launcher.supervisor import Child, Supervisor
from tests.harness.waiting import wait_until


class BusyLog(io.StringIO):
    """Another thread gets a line in after every write."""

    def write(self, text):
        return super().write(f"{text}WARNING Something else\n")

    @property
    def lines(self):
        return self.getvalue().splitlines()


def test_the_ready_line_stays_whole():
    with redirect_stderr(BusyLog()) as log:
        say_ready("The API", "http://127.0.0.1:8000")
    assert "The API is ready: http://127.0.0.1:8000" in log.lines


def test_the_supervisors_lines_stay_whole():
    log, deaths = BusyLog(), []
    supervisor = Supervisor(log, deaths.append)
    supervisor.add(Child("worker", ["/bin/sh", "-c", "printf 'cut off'; exit 3"], os.environ))
    try:
        wait_until(lambda: len(deaths) > 1, "a second death")
    finally:
        supervisor.stop()
    assert {"cut off", "The worker exited with status 3; starting it again."} <= set(log.lines)
