# Labels for a column `text`: a small model takes every row, and a larger one those that it is unsure of.
#   promptmill run reviews.csv --recipe labels.yaml -o labelled.csv
model: HuggingFaceTB/SmolLM2-360M-Instruct
steps:
  - decide:
      into: small
      system: Say whether each review is positive or negative.
      messages:  # without examples, the small model is unsure of every row
        - user: A waste of money.
        - assistant: negative
        - user: I love it.
        - assistant: positive
        - user: "{{ text }}"
      labels: &labels [positive, negative]
      tests: &tests
        - {is: positive, row: {text: "Works perfectly, and it came a day early."}}
        - {is: positive, row: {text: The best purchase that I have made this year.}}
        - {is: positive, row: {text: Friendly staff and delicious food.}}
        - {is: positive, row: {text: I would gladly buy it again.}}
        - {is: negative, row: {text: It broke after two days.}}
        - {is: negative, row: {text: "Rude staff, and the food was cold."}}
        - {is: negative, row: {text: Terrible. I want my money back.}}
        - {is: negative, row: {text: A dull film that I could not finish.}}
  - decide:
      into: large
      model: HuggingFaceTB/SmolLM2-1.7B-Instruct
      when: small_confidence < 0.9
      prompt: "Review: {{ text }}\n\nQuestion: Is this review positive or negative?\nOptions: positive, negative\nReply with one option only."
      labels: *labels
      tests: *tests
  - set:
      label: "{{ large or small }}"
      confidence: "{{ large_confidence or small_confidence }}"
      decided_by: "{{ 'large' if large else 'small' }}"
output:
  columns: [text, label, confidence, decided_by]
