import random

import openai
import pytest

from promptmill.ledger.files import CHUNK_BYTES
from tests.api.helpers import error_of, openai_client, upload
from tests.harness.waiting import wait_until


@pytest.mark.parametrize("size", [0, CHUNK_BYTES, 2 * CHUNK_BYTES + 1])
def test_a_file_comes_back_byte_for_byte_until_it_is_deleted(on_both, size):
    content = random.Random(size).randbytes(size)
    with openai_client(on_both) as client:
        file = client.files.create(file=content, purpose="batch")
        assert (file.bytes, file.status, file.expires_at) == (size, "processed", None)
        assert client.files.retrieve(file.id) == file
        assert client.files.content(file.id).content == content
        assert client.files.delete(file.id).deleted
        with pytest.raises(openai.NotFoundError):
            client.files.content(file.id)


def test_the_client_can_page_through_files_while_deleting_them(client):
    file_ids = [client.files.create(file=b"a", purpose="user_data").id for _ in range(5)]
    assert [file.id for file in client.files.list(purpose="user_data", limit=2, order="asc")] == file_ids
    assert [client.files.delete(file.id).id for file in client.files.list(purpose="user_data", limit=2)] == file_ids[
        ::-1
    ]


def test_a_file_expires(client, on_sqlite):
    file = client.files.create(file=b"a", purpose="batch", expires_after={"anchor": "created_at", "seconds": 1})
    assert file.expires_at == file.created_at + 1
    wait_until(lambda: on_sqlite.http.get(f"/v1/files/{file.id}").status_code == 404, "the expiry")


def test_a_file_is_never_served_as_a_page_and_its_name_stays_text(on_sqlite):
    file = upload(on_sqlite, b"<b>a</b>", "<i>é; x=y.html").json()
    assert file["filename"] == "<i>é; x=y.html"
    headers = on_sqlite.http.get(f"/v1/files/{file['id']}/content").headers
    assert (headers["Content-Type"], headers["X-Content-Type-Options"]) == ("application/octet-stream", "nosniff")
    assert headers["Content-Disposition"] == "attachment; filename*=UTF-8''%3Ci%3E%C3%A9%3B%20x%3Dy.html"


def test_an_upload_with_an_idempotency_key_is_stored_once(on_both):
    key = {"Idempotency-Key": "upload"}
    first = upload(on_both, b"a", headers=key).json()
    assert upload(on_both, b"a", headers=key).json() == first
    assert error_of(upload(on_both, b"b", headers=key), 409)["code"] == "idempotency_conflict"
    on_both.http.delete(f"/v1/files/{first['id']}")
    assert upload(on_both, b"b", headers=key).status_code == 200


def test_a_wrong_form_says_how_to_send_one(limited):
    for options in ({"json": {}}, {"files": {"file": (None, "in.jsonl"), "purpose": (None, "batch")}}):
        assert "file=@" in error_of(limited.http.post("/v1/files", **options), 400)["message"]
    assert error_of(upload(limited, b"a", purpose="fun"), 400)["param"] == "purpose"
