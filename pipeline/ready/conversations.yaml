# Conversations of several turns, from sampled topics and people. It needs no input.
#   promptmill run --recipe conversations.yaml --target 1000 -o conversations.jsonl
model: HuggingFaceTB/SmolLM2-1.7B-Instruct
target: 100
steps:
  - sample:
      columns:
        # A small model gives sound advice, but makes up figures.
        topic: [planning meals, a first budget, sleeping better, growing tomatoes, a job interview, public speaking,
                making friends, studying for exams, tidying a home, working from home, starting to swim, a weekend trip,
                training a puppy, writing a diary, learning the guitar]
        person: [a curious teenager, a busy parent, a university student, a retired nurse, a complete beginner]
  - generate:
      into: opening
      messages:  # a small model follows examples better than rules, and the rows share their work
        - system: You write one short, specific question that a person might ask about a topic.
        - user: "Topic: making tea. Asked by a night nurse."
        - assistant: How do I keep green tea from tasting bitter?
        - user: "Topic: the sea. Asked by a young sailor."
        - assistant: Why are there two high tides a day?
        - user: "Topic: {{ topic }}. Asked by {{ person }}."
      temperature: 0.9
      min_p: 0.05
      max_tokens: 40
      regex: '(How|What|Why|Which|When|Can|Should) [^\n?"]{15,140}\?'
      must_finish: true
  - distinct: {column: opening, near: 0.6}
  - converse:
      into: chat
      start: "{{ opening }}"
      user: >-
        You write the user's side of a chat. The user's next message is always one short, new question, which asks for
        more on a detail of the assistant's last answer. It never repeats an earlier question.
      assistant: You are a helpful assistant. Answer in one or two plain sentences, without lists.
      turns: 3
      temperature: 0.7
      min_p: 0.1
      max_tokens: 100
      must_not_match: '\n|\bAI\b'
      must_finish: true
  - keep: chat | map(attribute='content') | unique | list | length == chat | length  # no turn is repeated
  - keep: "'?' in chat[2].content and '?' in chat[4].content"
  # A user who asks the assistant about itself has forgotten which side it is.
  - keep: not (' you' in (chat[2].content ~ chat[4].content) | replace('Can you', '') | replace('Could you', '') | replace('you recommend', '') | replace('you suggest', ''))
output:
  messages: chat
  columns: [topic, person]
