"""Submit a job, then poll until it ends. Start `promptmill serve` first.

The job routes are Promptmill's own, so this uses the openai package's plain `post` and `get`.
"""

import os

from openai import OpenAI

client = OpenAI(
    base_url=os.environ.get("PROMPTMILL_SERVER", "http://127.0.0.1:8000") + "/v1",
    api_key=os.environ.get("PROMPTMILL_API_KEY") or "none",
)

question = {"role": "user", "content": "What is the capital of France?"}
job = client.post("/jobs", body={"messages": [question], "max_tokens": 32, "temperature": 0}, cast_to=object)

while job["status"] in ("queued", "running"):
    job = client.get(f"/jobs/{job['id']}?wait=30", cast_to=object)  # answers as soon as the job ends

if job["status"] != "completed":
    raise SystemExit(f"The job is {job['status']}: {job['error']}")
print(job["choices"][0]["text"])
print(f"{job['usage']['completion_tokens']} tokens, the first after {job['timings']['first_token_s']:.2f} s")
