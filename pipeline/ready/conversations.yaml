# Conversations of several turns, from sampled topics and people. It needs no input.
#   promptmill run --recipe conversations.yaml --target 1000 -o conversations.jsonl
model: HuggingFaceTB/SmolLM2-1.7B-Instruct
target: 100
steps:
  - sample:
      columns:
        topic: [cooking rice, a first budget, sleeping better, growing tomatoes, a job interview, the planets, a flat tyre,
                learning Spanish, backing up a laptop, earthquakes, starting to swim, a weekend trip, training a puppy]
        person: [a curious teenager, a busy parent, a university student, a retired nurse, a complete beginner]
  - generate:
      into: opening
      prompt: Write one short, specific question about {{ topic }} that {{ person }} might ask. Write only the question.
      temperature: 0.9
      max_tokens: 40
      regex: '(How|What|Why|Which|When|Can|Should) [^\n?"]{15,140}\?'
      must_finish: true
  - distinct: {column: opening, near: 0.6}
  - converse:
      into: chat
      start: "{{ opening }}"
      user: >-
        You are {{ person }}, and you are asking an assistant about {{ topic }}.
        Each of your messages is one short follow-up question that has not been answered yet.
      assistant: You are a helpful assistant. Answer in two or three plain sentences.
      turns: 3
      temperature: 0.7
      max_tokens: 160
      must_finish: true
output:
  messages: chat
  columns: [topic, person]
