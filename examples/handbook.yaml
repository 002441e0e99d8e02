defaults: {temperature: 0.3, max_tokens: 60}
steps:
  - split: {into: split, group: path, shares: {train: 3, test: 1}}
  - chunk: {column: text, into: passage, tokens: 60}   # for real documents, about 250
  - generate:
      into: question
      context: "{{ passage }}"
      prompt: Write one short question that the first sentence answers.
      regex: '(What|When|Where|How) [^\n?,]+\?'
  - distinct: {column: question, near: 0.8}
  - generate: {into: answer, context: "{{ passage }}", prompt: "{{ question }} Answer in one sentence."}
output:
  messages: [{user: "{{ question }}"}, {assistant: "{{ answer }}"}]
  columns: [path]
  split_by: split
