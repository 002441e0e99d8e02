# Questions and answers from a folder of documents, each checked by a judge, in train and test files.
#   promptmill run docs/ --recipe qa.yaml -o qa.jsonl
model: HuggingFaceTB/SmolLM2-1.7B-Instruct
steps:
  - split: {into: split, group: path, shares: {train: 9, test: 1}}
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
  - distinct:
      column: question
      near: 0.6
      meaning: true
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
      tests:
        - is: yes
          row: &mill
            question: Who built the mill at Orsby?
            answer: Anna Keel built the mill.
            passage: >-
              The mill at Orsby was built in 1820 by Anna Keel. It ground barley until a flood broke its wheel in 1911.
              Since 1975 it has been a museum, which opens on Saturdays.
        - {is: no, row: {<<: *mill, answer: King George built the mill.}}
        - {is: yes, row: {<<: *mill, question: "Why did the mill stop?", answer: A flood broke its wheel.}}
        - {is: no, row: {<<: *mill, question: "Why did the mill stop?", answer: It burned down in a war.}}
        - is: yes
          row: &backup
            question: How long is a backup copy kept?
            answer: Each copy is kept for thirty days.
            passage: >-
              The backup runs every night at two. It copies only the files that have changed, and keeps each copy for
              thirty days. If the disk is full, it sends an email to the administrator and stops.
        - {is: no, row: {<<: *backup, answer: Each copy is kept for five years.}}
        - {is: yes, row: {<<: *backup, question: "Which files are backed up?", answer: Only those that have changed.}}
        - {is: no, row: {<<: *backup, question: "Which files are backed up?", answer: It runs every night at two.}}
        - is: yes
          row: &frog
            question: What do the marsh frog's tadpoles eat?
            answer: They feed on algae.
            passage: >-
              The marsh frog lays its eggs in shallow ponds in May. The tadpoles feed on algae, while the adults hunt
              insects at dusk. In winter the frogs rest in the mud at the bottom of the pond.
        - {is: no, row: {<<: *frog, answer: They eat small fish and seeds.}}
        - {is: yes, row: {<<: *frog, question: "Where do marsh frogs spend the winter?", answer: In the mud of the pond.}}
        - {is: no, row: {<<: *frog, question: "Where do marsh frogs spend the winter?", answer: They move to the hills.}}
        - is: yes
          row: &bridge
            question: How long is the Tarn bridge?
            answer: The Tarn bridge is 420 metres long.
            passage: >-
              The Tarn bridge is 420 metres long and stands on nine piers. Lorries have been banned from it since 2004,
              and now take the tunnel. Cyclists cross for free, but cars pay three euros.
        - {is: no, row: {<<: *bridge, answer: The Tarn bridge is 900 metres long.}}
        - {is: yes, row: {<<: *bridge, question: "Who crosses the Tarn bridge for free?", answer: Cyclists do.}}
        - {is: no, row: {<<: *bridge, question: "Who crosses the Tarn bridge for free?", answer: Cars cross for free.}}
        - {is: yes, row: {<<: *bridge, question: "How many piers has the Tarn bridge?", answer: Nine.}}
        - {is: no, row: {<<: *bridge, question: "Who designed the Tarn bridge?", answer: Eiffel designed it in 1880.}}
        - {is: yes, row: {<<: *mill, question: "What is the mill today?", answer: A museum.}}
        - {is: no, row: {<<: *mill, question: "When was the mill built?", answer: The mill was built in 1975.}}
  - keep: grounded >= 0.5
  - set: {source: "{{ path }}", page: "{{ passage_page }}"}
output:
  messages: [{user: "{{ question }}"}, {assistant: "{{ answer }}"}]
  columns: [source, page, grounded]
  split_by: split
