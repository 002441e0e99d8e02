"""A password in a URL is in no message, also when it is not percent-encoded."""

import base64
import socket
from contextlib import closing

import pytest

from promptmill.client.connection import Client
from promptmill.client.errors import PromptmillError
from promptmill.core.errors import SetupError
from promptmill.launcher.preflight import check_redis
from promptmill.ledger.database import Database
from tests.harness.stub_hub import stub_hub


def ask_service(url):
    with closing(Client(url, None)) as client:
        client.get("/v1/models")


def ask_database(url):
    with closing(Database(url)) as database:
        database.revision()


@pytest.mark.parametrize(
    ("ask", "start", "passwords"),
    [
        (ask_service, "http://", ["SECRET", "SECRET@SECRET", "1/SECRET", "/SECRET", "1#SECRET", "SECRET%2F"]),
        (ask_service, "", ["SECRET", "1?SECRET"]),
        (check_redis, "redis://", ["SECRET", "SECRET@SECRET", "SECRET/", "1?SECRET=x", "a@SECRET#"]),
        (ask_database, "postgresql://", ["SECRET", "SECRET@SECRET", "SECRET/#?"]),
    ],
)
def test_an_error_about_an_unserved_address(ask, start, passwords):
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        for password in passwords:
            with pytest.raises((PromptmillError, SetupError)) as caught:
                ask(f"{start}user:{password}@127.0.0.1:{unserved.getsockname()[1]}")
            assert "secret" not in str(caught.value).lower()


@pytest.mark.parametrize("status", [200, 401, 404])
def test_a_proxy_gets_the_password_and_its_refusal_does_not_show_it(status):
    with stub_hub(status) as (url, _), closing(Client(url.replace("//", "//user:SECRET%2F@"), None)) as client:
        sent = []
        client._http.event_hooks["request"].append(sent.append)
        with pytest.raises(PromptmillError, match=url) as caught:
            client.get("/v1/models")
    assert "SECRET" not in f"{caught.value} {client.url}"
    assert sent[0].headers["Authorization"] == f"Basic {base64.b64encode(b'user:SECRET/').decode()}"
