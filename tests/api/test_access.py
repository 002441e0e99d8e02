import re

import httpx
import pytest

from tests.api.helpers import SHORT, batch_file, error_of, run_batch


def test_every_route_but_the_probes_and_the_console_needs_a_key(on_postgres):
    with httpx.Client(base_url=on_postgres.url, trust_env=False) as keyless:
        let_in = {
            path
            for path, methods in on_postgres.get("/openapi.json")["paths"].items()
            for method in methods
            if keyless.request(method, re.sub(r"\{\w+\}", "x", path)).status_code != 401
        }
        assert let_in == {"/health", "/ready"}
        assert keyless.get("/").status_code != 401
        assert keyless.get("/v1/nothing").headers["WWW-Authenticate"] == "Bearer"


@pytest.mark.parametrize(
    ("authorization", "status"),
    [
        (b"Bearer second-key", 200),
        (b"bearer first-key", 200),
        (b"Bearer first", 401),
        (b"Bearer first-key, second-key", 401),
        (b"Basic first-key", 401),
        (b"Bearer", 401),
        (b"Bearer caf\xe9", 401),
    ],
)
def test_only_a_whole_key_is_accepted(on_postgres, authorization, status):
    assert on_postgres.http.get("/v1/models", headers={b"Authorization": authorization}).status_code == status


def test_with_a_key_any_host_name_will_do(on_postgres):
    assert on_postgres.http.get("/v1/models", headers={"Host": "mill.test"}).status_code == 200


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({"Host": "other.test"}, "foreign_host"),
        ({"Host": "localhost.other.test"}, "foreign_host"),
        ({"Origin": "https://other.test"}, "foreign_origin"),
        ({"Origin": "null"}, "foreign_origin"),
        ({"Host": "localhost:8000", "Origin": "http://localhost:3000"}, "foreign_origin"),
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, None),
        ({"Host": "[::1]:8000"}, None),
        ({"Host": "MILL.test:8000", "Origin": "https://mill.test"}, None),
    ],
)
def test_without_a_key_foreign_pages_are_refused(limited, headers, code):
    response = limited.http.post("/v1/jobs", json={}, headers=headers)
    assert response.status_code == (403 if code else 400)
    assert code in (None, response.json()["error"]["code"])
    assert limited.http.get("/health", headers=headers).status_code == 200


def test_keys_passwords_and_prompts_stay_out_of_the_log(on_postgres):
    job = on_postgres.generate(**SHORT | {"prompt": "confidential"})
    error_of(on_postgres.http.post("/v1/jobs", json={"prompt": ["confidential"]}), 400)
    batch = run_batch(on_postgres, b"confidential\n" + batch_file([{"prompt": "confidential"}]))

    on_postgres.process.wait_for_log(job["id"], batch["id"])
    assert not re.search("confidential|first-key|second-key|w0rd", on_postgres.log)


def test_the_console_is_served_under_a_strict_policy_from_its_folder_alone(limited):
    assert limited.http.get("/console/..%2Fapp.py").status_code == 404
    page = limited.http.get("/")
    assert (page.status_code, page.headers["Content-Type"]) == (200, "text/html; charset=utf-8")
    assert "default-src 'none'; script-src 'self';" in page.headers["Content-Security-Policy"]
