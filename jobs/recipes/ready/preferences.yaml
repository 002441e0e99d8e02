# Preference pairs from a column `prompt`: the best and the worst of four answers, as a judge scores them.
#   promptmill run prompts.csv --recipe preferences.yaml -o pairs.jsonl
model: HuggingFaceTB/SmolLM2-1.7B-Instruct
steps:
  - distinct: {column: prompt}
  - generate:
      into: chosen
      system: You are a helpful assistant. Answer in one or two sentences.
      prompt: "{{ prompt }}"
      samples: 4
      temperature: 1.1
      max_tokens: 128
      must_finish: true
  - decide:
      into: score
      context: "Question: {{ prompt }}"
      prompt: "Answer: {{ chosen }}\n\nIs this answer correct, clear and to the point? Answer yes or no."
  - pick: {group: prompt, by: score, worst: {chosen: rejected, score: rejected_score}}
  - keep: score - rejected_score >= 0.1
output:
  columns: [prompt, chosen, rejected, score, rejected_score]
