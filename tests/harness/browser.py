"""The system's Chromium, driven by Playwright. Nothing is downloaded."""

import os
import shutil
from contextlib import closing, contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.harness.waiting import DEADLINE_S

_PROGRAMS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")  # the first is the lightest


@contextmanager
def chromium():
    program = next(filter(None, map(shutil.which, _PROGRAMS)), None)
    assert program, "The console's tests need Chromium on PATH: apt-get install chromium"
    expect.set_options(timeout=1000 * DEADLINE_S)
    # Chromium's sandbox refuses to start as root.
    options = {"executable_path": program, "chromium_sandbox": os.geteuid() != 0}
    with sync_playwright() as playwright, closing(playwright.chromium.launch(**options)) as browser:
        yield browser
