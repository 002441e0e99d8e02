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
      prompt: |-  # a small model errs when it packs in details
        Text:
        {{ passages | join('\n\n') }}

        State the main point of this text in one or two short sentences. Leave out the details.
      combine: |-
        Notes on the parts of one document, in order:
        {{ passages | join('\n\n') }}

        Summarise the whole document in at most three sentences.
      tokens: 1500  # a small model loses track of a longer prompt
      temperature: 0
      max_tokens: 200
      must_finish: true
output:
  columns: [path, summary]
