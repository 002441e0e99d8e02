# Questions and answers from a folder of documents, each checked by a judge.
#   promptmill run docs/ --recipe qa.yaml -o qa.jsonl
model: HuggingFaceTB/SmolLM2-1.7B-Instruct
steps:
  - chunk: {column: text, into: passage, tokens: 250}
  - keep: passage | wordcount >= 40
  - generate:
      into: question
      context: &passage "Text:\n{{ passage }}"
      prompt: >-
        Write one short quiz question about a single fact in this text. Name the subject in the question,
        so that it makes sense to someone who has not seen the text. Write only the question.
      samples: 3
      temperature: 0.8
      max_tokens: 40
      regex: '(What|Why|How|When|Where|Which|Who) [^\n?,]{15,120}\?'
      must_not_match: '(?i)\b(text|passage|document|author)\b'
      must_finish: true
  - distinct: {column: question, near: 0.6}
  - generate:
      into: answer
      context: *passage
      prompt: "Answer in one or two full sentences, using only these facts.\nQuestion: {{ question }}"
      temperature: 0.3
      max_tokens: 96
      must_not_match: '(?i)\b(the|this) (text|passage)\b'
      must_finish: true
  - decide:
      into: grounded
      context: *passage
      prompt: |-
        Question: {{ question }}
        A student answered: {{ answer }}

        According to the text, is the student's answer correct? Yes or no?
  - keep: grounded >= 0.55
output:
  messages: [{user: "{{ question }}"}, {assistant: "{{ answer }}"}]
  columns: [path, grounded]
