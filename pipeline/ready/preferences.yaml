# Preference pairs from a column `prompt`: the best and the worst answer of two models, as a judge scores them.
#   promptmill run prompts.csv --recipe preferences.yaml -o pairs.jsonl
# One model's answers are too alike for a small judge to rank, so a weaker model answers too.
model: HuggingFaceTB/SmolLM2-1.7B-Instruct
defaults: {temperature: 0.8, max_tokens: 128}
steps:
  - distinct: {column: prompt}
  - sample: {grid: true, columns: {writer: [strong, weak], take: [1, 2]}}
  - generate: &answering
      into: strong_answer
      when: writer == 'strong'
      system: You are a helpful assistant. Answer in one or two sentences.
      prompt: "{{ prompt }}"
      must_finish: true
  - generate:
      <<: *answering
      into: weak_answer
      when: writer == 'weak'
      model: HuggingFaceTB/SmolLM2-135M-Instruct
  - set: {chosen: "{{ strong_answer or weak_answer }}"}
  - decide:
      into: score
      context: "A student was asked: {{ prompt }}"
      prompt: "The student answered: {{ chosen }}\n\nQuestion: Is every fact in the student's answer right? Yes or no?"
      tests:
        - {is: yes, row: {prompt: "What is the capital of France?", chosen: The capital of France is Paris.}}
        - {is: no, row: {prompt: "What is the capital of France?", chosen: The capital of France is Madrid.}}
        - {is: yes, row: {prompt: "Why does ice float?", chosen: Ice is less dense than liquid water.}}
        - {is: no, row: {prompt: "Why does ice float?", chosen: Ice floats because it is made of wood.}}
        - {is: yes, row: {prompt: "What do bees make?", chosen: Bees make honey and wax.}}
        - {is: no, row: {prompt: "What do bees make?", chosen: Bees make milk and wool.}}
        - {is: yes, row: {prompt: "How many days has a week?", chosen: A week has seven days.}}
        - {is: no, row: {prompt: "How many days has a week?", chosen: A week has twelve days.}}
        - {is: yes, row: {prompt: "What does the heart do?", chosen: It pumps blood around the body.}}
        - {is: no, row: {prompt: "What does the heart do?", chosen: It digests food and stores air.}}
        - {is: yes, row: {prompt: "What causes day and night?", chosen: The Earth turns on its axis.}}
        - {is: no, row: {prompt: "What causes day and night?", chosen: The Sun switches off each evening.}}
  - pick: {group: prompt, by: score, worst: {chosen: rejected, score: rejected_score}}
  - keep: score >= 0.5 and score - rejected_score >= 0.1
output:
  columns: [prompt, chosen, rejected, score, rejected_score]
