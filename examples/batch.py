"""Run a batch with the same code as for OpenAI's Batch API. Start `promptmill serve` first."""

import json
import os
import time

from openai import OpenAI

client = OpenAI(
    base_url=os.environ.get("PROMPTMILL_SERVER", "http://127.0.0.1:8000") + "/v1",
    api_key=os.environ.get("PROMPTMILL_API_KEY") or "none",
)
model = client.models.list().data[0].id

lines = []
for country in ("France", "Japan", "Italy"):
    question = {"role": "user", "content": f"What is the capital of {country}?"}
    body = {"model": model, "messages": [question], "max_completion_tokens": 32, "temperature": 0}
    lines.append(json.dumps({"custom_id": country, "method": "POST", "url": "/v1/chat/completions", "body": body}))

file = client.files.create(file=("capitals.jsonl", "\n".join(lines).encode()), purpose="batch")
batch = client.batches.create(input_file_id=file.id, endpoint="/v1/chat/completions", completion_window="24h")

while batch.status not in ("completed", "failed", "expired", "cancelled"):
    time.sleep(1)
    batch = client.batches.retrieve(batch.id)

if batch.output_file_id:
    for line in client.files.content(batch.output_file_id).text.splitlines():
        result = json.loads(line)
        print(f"{result['custom_id']}: {result['response']['body']['choices'][0]['message']['content']}")
if batch.errors or batch.error_file_id:
    raise SystemExit(str(batch.errors or client.files.content(batch.error_file_id).text))
