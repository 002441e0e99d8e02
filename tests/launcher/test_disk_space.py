from tests.harness.waiting import wait_until
from tests.release.stored.samples import restore_service


def test_deleting_gives_the_disk_back_in_a_database_of_the_first_release(start_service, tmp_path):
    def size_bytes():
        return sum(path.stat().st_size for path in tmp_path.glob("promptmill.db*"))

    restore_service("0.1.0", f"sqlite:///{tmp_path}/promptmill.db")
    service = start_service(data_dir=tmp_path)
    before_bytes = size_bytes()
    padded = {"prompt": "Hi", "max_tokens": 1, "stop": [f"{number:01000}" for number in range(50)]}
    batch = service.batch_result(service.submit_batch([padded] * 50))
    later = service.generate(prompt="Stored after the batch", max_tokens=2)
    assert size_bytes() > before_bytes + 4e6

    service.http.delete(f"/v1/batches/{batch['id']}").raise_for_status()
    service.http.delete(f"/v1/files/{batch['input_file_id']}").raise_for_status()

    wait_until(lambda: size_bytes() < before_bytes + 2e5, "the database to shrink", 20)
    assert service.result(later["id"]) == later
