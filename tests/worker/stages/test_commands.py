"""`--stages` on `run` and `serve`."""

import json

from tests.harness.processes import promptmill
from tests.harness.waiting import wait_until
from tests.worker.engine.driving import answer, engine_for

REQUEST = {"prompt": "Once upon a time", "max_tokens": 900, "temperature": 1, "seed": 3, "ignore_eos": True}


def test_run(deep_model, tmp_path):
    (tmp_path / "in.jsonl").write_text(json.dumps({"messages": [{"role": "user", "content": "hi"}]}))
    flags = ["--model", deep_model, "--stages", 2, "--max-tokens", 20, "--temperature", 0]
    ended = promptmill("run", tmp_path / "in.jsonl", "-o", "-", *flags, settings={"data_dir": tmp_path})
    assert ended.returncode == 0, ended.stderr
    expected = answer(
        engine_for(deep_model), messages=[{"role": "user", "content": "hi"}], max_tokens=20, temperature=0
    )
    assert json.loads(ended.stdout)["output"] == expected.text
    assert "The stage is ready: layers 3-4" in next(tmp_path.rglob("service.log")).read_text()


def test_serve_forms_the_pipeline_again_after_its_head_is_killed(start_service, deep_model):
    service = start_service(model=deep_model, stages=2)
    [head] = [process for process in service.process.family() if process.pid == service.workers()[0]["pid"]]

    def killed_in_mid_job():
        job_id = service.submit(**REQUEST)
        next(service.stream(job_id))
        with service.database.write():  # so that the job cannot end between the look and the kill
            if service.get(f"/v1/jobs/{job_id}")["status"] != "running":
                return None
            head.kill()
        return job_id

    job = service.result(wait_until(killed_in_mid_job, "a job to be caught running"))
    assert job["attempt"] == 2
    assert job["choices"][0]["token_ids"] == answer(engine_for(deep_model), **REQUEST).token_ids
    assert service.log.count("The stage is ready") == 2
    assert "The stage exited" not in service.log
