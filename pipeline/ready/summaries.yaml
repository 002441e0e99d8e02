# A summary of each document in a folder, however long it is.
#   promptmill run docs/ --recipe summaries.yaml -o summaries.jsonl
model: HuggingFaceTB/SmolLM2-1.7B-Instruct
steps:
  - chunk: {column: text, into: passage, tokens: 400}
  - group: {columns: path, collect: {passage: passages}}
  - reduce:
      column: passages
      into: summary
      system: You write short, faithful summaries in plain sentences. You add nothing of your own.
      prompt: |-
        Text:
        {{ passages | join('\n\n') }}

        Summarise this text in at most three sentences.
      combine: |-
        Notes on the parts of one document, in order:
        {{ passages | join('\n\n') }}

        Summarise the whole document in at most three sentences.
      tokens: 1500  # a small model loses track of a longer prompt
      temperature: 0.3
      max_tokens: 200
      must_finish: true
output:
  columns: [path, summary]
