"""Throwaway Redis and Postgres servers, each with a password. They listen on loopback unless given another address."""

import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import quote

import psycopg
import redis

from promptmill.launcher.private_redis import find_server, install_command
from tests.harness.processes import Process, free_port

PASSWORD = "p@ss/w0rd#1"  # needs quoting in a URL


class RedisServer(Process):
    def __init__(self, folder, host="127.0.0.1", certificate=None):
        server, port = find_server(), free_port()
        assert server, f"The tests need Redis: {install_command()}"
        self.url = f"redis://:{quote(PASSWORD, safe='')}@{host}:{port}/0"
        listen = ["--port", port]
        if certificate:
            self.url = f"{self.url.replace('redis', 'rediss', 1)}?ssl_ca_certs={certificate.path}"
            listen = ["--port", 0, "--tls-port", port, "--tls-auth-clients", "no"]
            listen += ["--tls-cert-file", certificate.path, "--tls-key-file", certificate.key_path]
        self.client = redis.Redis.from_url(self.url, retry=None, socket_timeout=10)
        command = [server, *listen, "--bind", host, "--requirepass", PASSWORD, "--save", "", "--dir", folder]
        super().__init__(command, Path(folder, f"redis-{port}.log"))

    def start(self):
        super().start()
        self.wait_for_log("Ready to accept")


class PostgresServer(Process):
    def __init__(self, host="127.0.0.1", certificate=None, parent=None, durable=False):
        # Postgres refuses to run as root, and other users cannot enter pytest's folders.
        user = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
        # Popen's own `user` needs a full fork, which Linux refuses once earlier tests have reserved many KV caches.
        as_user = ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"] if user else []
        self.folder = Path(tempfile.mkdtemp(prefix="promptmill-postgres-", dir=parent))
        (self.folder / "password").write_text(PASSWORD)
        port, data = free_port(), self.folder / "data"
        options = {"listen_addresses": host, "port": port, "unix_socket_directories": "", "max_connections": 300}
        options |= {} if durable else {"fsync": "off"}
        self._address = f"postgresql://promptmill:{quote(PASSWORD, safe='')}@{host}:{port}"
        self._query = ""
        if certificate:
            key = shutil.copy(certificate.key_path, self.folder)
            options |= {"ssl": "on", "ssl_cert_file": shutil.copy(certificate.path, self.folder), "ssl_key_file": key}
            self._query = f"?sslmode=verify-full&sslrootcert={certificate.path}"
        for path in [self.folder, *self.folder.iterdir()] if user else []:
            os.chown(path, user.pw_uid, user.pw_gid)
        programs = _postgres_programs()
        create = [programs / "initdb", data, "-U", "promptmill", "-E", "UTF8", "--no-sync", "--no-locale"]
        subprocess.run([*as_user, *create, "--pwfile=password"], check=True, capture_output=True, cwd=self.folder)
        (data / "pg_hba.conf").write_text(f"{'hostssl' if certificate else 'host'} all all all scram-sha-256\n")
        self._numbers = itertools.count()
        command = [programs / "postgres", "-D", data, *(f"--{name}={value}" for name, value in options.items())]
        super().__init__([*as_user, *command], self.folder / "postgres.log", cwd=self.folder)

    def start(self):
        super().start()
        self.wait_for_log("ready to accept connections")

    def new_database(self, encoding="UTF8"):
        """Returns its URL."""
        name = f"test_{next(self._numbers)}"
        with psycopg.connect(f"{self._address}/postgres{self._query}", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} ENCODING '{encoding}' TEMPLATE template0")
        return f"{self._address}/{name}{self._query}"

    def crash(self):
        """No checkpoint and no goodbye, so the next start has to recover."""
        self.stop(signal.SIGQUIT)

    def remove(self):
        self.crash()
        shutil.rmtree(self.folder)


def _postgres_programs():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    found = debian[-1] if debian else shutil.which("initdb")
    assert found, "The tests need Postgres: install the package `postgresql` from apt, brew or conda-forge."
    return Path(found).resolve().parent
