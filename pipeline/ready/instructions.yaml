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
      prompt: >-
        Write one short, specific question about {{ topic }} that {{ reader }} might ask.
        Begin with "{{ opening }}". Write only the question.
      temperature: 0.9
      max_tokens: 40
      regex: '[A-Z][^\n?"]{15,160}\?'
      must_finish: true
  - distinct: {column: instruction, near: 0.6}
  - generate:
      into: response
      system: You are a helpful assistant. The user is {{ reader }}. Answer in two or three plain sentences.
      prompt: "{{ instruction }}"
      temperature: 0.5
      max_tokens: 160
      min_chars: 60
      must_finish: true
output:
  messages: [{user: "{{ instruction }}"}, {assistant: "{{ response }}"}]
  columns: [topic, reader]
