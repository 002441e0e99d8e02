# Varied instructions with answers, from sampled topics and readers. It needs no input.
#   promptmill run --recipe instructions.yaml --target 1000 -o instructions.jsonl
model: HuggingFaceTB/SmolLM2-1.7B-Instruct
target: 100
steps:
  - sample:
      columns:
        topic: [baking bread, saving money, sleep, houseplants, job interviews, the Moon, bicycles, learning a language,
                computer passwords, volcanoes, running, moving house, ancient Rome, recycling, photography, dogs]
        reader: [a ten-year-old child, a busy parent, a university student, a retired teacher, a complete beginner]
        opening: {How do I: 3, Why: 2, What is the difference between: 1, What should I: 2}
  - generate:
      into: instruction
      messages:  # a small model follows examples better than rules, and the rows share their work
        - system: You write one short, specific question that a person might ask about a topic.
        - user: "Topic: tea. Asked by a night nurse. Begin with: How do I"
        - assistant: How do I keep green tea from tasting bitter?
        - user: "Topic: the sea. Asked by a young sailor. Begin with: Why"
        - assistant: Why is seawater salty?
        - user: "Topic: {{ topic }}. Asked by {{ reader }}. Begin with: {{ opening }}"
      temperature: 0.9
      min_p: 0.05
      max_tokens: 40
      regex: '[A-Z][^\n?"]{15,160}\?'
      must_finish: true
  - distinct: {column: instruction, near: 0.6}
  - generate:
      into: response
      messages:
        - system: You are a helpful assistant. Answer in two or three plain sentences.
        - user: How do I keep green tea from tasting bitter?
        - assistant: >-
            Let the water cool for a few minutes after it boils, and steep the leaves for only two minutes.
            Hotter water and longer steeping draw out more of the bitter compounds.
        - user: "{{ instruction }}"
      temperature: 0.3
      max_tokens: 128
      min_chars: 60
      must_not_match: '\n'
      must_finish: true
output:
  messages: [{user: "{{ instruction }}"}, {assistant: "{{ response }}"}]
  columns: [topic, reader]
