# Labels for a column `text`: the model answers a few hundred rows, and a learner that it has taught labels the others.
#   promptmill run reviews.csv --recipe labels.yaml -o labelled.csv
model: HuggingFaceTB/SmolLM2-1.7B-Instruct
steps:
  - decide:
      into: label
      prompt: "Review: {{ text }}\n\nQuestion: Is this review positive or negative?\nOptions: positive, negative\nReply with one option only."
      labels: [positive, negative]
      tests:  # of the model, before it teaches
        - {is: positive, row: {text: "Works perfectly, and it came a day early."}}
        - {is: positive, row: {text: The best purchase that I have made this year.}}
        - {is: positive, row: {text: Friendly staff and delicious food.}}
        - {is: positive, row: {text: I would gladly buy it again.}}
        - {is: negative, row: {text: It broke after two days.}}
        - {is: negative, row: {text: "Rude staff, and the food was cold."}}
        - {is: negative, row: {text: Terrible. I want my money back.}}
        - {is: negative, row: {text: A dull film that I could not finish.}}
      rename: {confidence: confidence, by: decided_by}
      learn:
        text: text
        ask: 500
        # review: 100  # writes rows for you to answer; `known: FILE` then takes them in, and measures the accuracy
