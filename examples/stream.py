"""Print an answer as it is generated. Start `promptmill serve` first."""

import os

from openai import OpenAI

client = OpenAI(
    base_url=os.environ.get("PROMPTMILL_SERVER", "http://127.0.0.1:8000") + "/v1",
    api_key=os.environ.get("PROMPTMILL_API_KEY") or "none",
)

stream = client.chat.completions.create(
    model=client.models.list().data[0].id,
    messages=[{"role": "user", "content": "What is the capital of France?"}],
    max_completion_tokens=32,
    temperature=0,
    stream=True,
)
for chunk in stream:
    print(chunk.choices[0].delta.content or "", end="", flush=True)
print()
