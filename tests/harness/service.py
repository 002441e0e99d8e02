"""A real `promptmill serve`, in a folder of its own."""

import re

from promptmill.core.process.logs import READY
from promptmill.core.settings import Settings
from promptmill.ledger.database import Database
from tests.harness.client import Client
from tests.harness.processes import PROMPTMILL, Process, environment

SMOL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# One thread, so that a test's other processes have a CPU to run on.
SMALL = {"threads": 1, "kv_memory": "256MiB"}


def api_url(process):
    return process.wait_for(lambda: re.search(f"The API {READY} (\\S+)", process.log), "the API")[1]


class Service(Client):
    """Takes any field of `Settings`. It is ready on return, unless `wait_for_workers` is false.

    `encoders` are served beside the model.
    """

    def __init__(self, folder, *, wait_for_workers=True, encoders=(), **settings):
        settings = {"data_dir": folder / "data", "port": 0, "workers": 1, **SMALL, **settings}
        self.model = settings["model"] = str(settings["model"])
        self.settings = Settings(**settings)
        models = [f"--model={model}" for model in (self.model, *encoders)] if encoders else []
        self.process = Process([*PROMPTMILL, "serve", *models], folder / "serve.log", env=environment(**settings))
        try:
            super().__init__(api_url(self.process), next(iter(self.settings.api_keys), None))
            if wait_for_workers:
                workers = self.settings.workers * (1 + len(encoders))
                self.process.wait_for(lambda: len(self.workers()) == workers, "the workers")
        except BaseException:
            self.process.kill()
            raise
        self.database = Database(self.settings.database_location)

    @property
    def log(self):
        return self.process.log

    def close(self):
        self.http.close()
        self.database.close()
        self.process.stop()
