# Questions and answers from a folder of documents, each checked by a judge, in train and test files.
#   promptmill run docs/ --recipe qa.yaml -o qa.jsonl
model: HuggingFaceTB/SmolLM2-1.7B-Instruct
steps:
  - split: {into: split, group: path, shares: {train: 9, test: 1}}
  - chunk: {column: text, into: passage, tokens: 250}
  - keep: passage | wordcount >= 40 and '. ' in passage  # a table of contents has no sentences
  # The answer comes first. A judge then checks that the question, put to the passage, leads back to it.
  - generate:
      into: answer
      system: &reading Answer in one full sentence, using only the text.
      context: &passage "Text:\n{{ passage }}"
      prompt: State one specific fact from this text in one short sentence. Name its subject in full.
      samples: 2
      temperature: 0.6
      min_p: 0.1
      max_tokens: 48
      regex: '[A-Z][^\n?]{20,}\.'
      must_not_match: '(?i)^(it|they|he|she|you)\b|\b(this|these|text|passage|the (given|following|document|section|author)|role in)\b'
      must_finish: true
  - distinct:
      column: answer
      near: 0.5
      meaning: true
  - generate:
      into: question
      messages:
        - system: You write the quiz question that a fact answers. The question names its subject, and hides the answer.
        - user: The Suez Canal was opened in 1869.
        - assistant: When was the Suez Canal opened?
        - user: The tar command packs many files into one archive.
        - assistant: What does the tar command do?
        - user: A standard piano has 88 keys.
        - assistant: How many keys does a standard piano have?
        - user: Bread rises because yeast gives off carbon dioxide.
        - assistant: Why does bread rise?
        - user: "{{ answer }}"
      temperature: 0
      max_tokens: 32
      regex: '(What|Why|How|When|Where|Which|Who) [^\n?]{10,}\?'
      must_not_match: '(?i)the name of|significance|main point|"|\band (what|how|why)\b'
      must_finish: true
  - distinct:
      column: question
      near: 0.6
      meaning: true
  # A small model agrees with most answers that it is shown beside a passage. It does better to answer, and compare.
  - generate:
      into: key
      system: *reading
      context: *passage
      prompt: "Question: {{ question }}"
      temperature: 0
      max_tokens: 48
      must_finish: false
  - decide:
      into: grounded
      messages:
        - system: You check a student's answer against the answer key. Reply Yes or No.
        - user: |-
            Question: When did the shop open?
            Key: The shop opened in March 1990.
            Student: 1990
            Does the student match the key?
        - assistant: "Yes"
        - user: |-
            Question: Who leads the choir?
            Key: Maria Lind leads the choir.
            Student: Tom Berg leads the choir.
            Does the student match the key?
        - assistant: "No"
        - user: |-
            Question: How many rooms has the inn?
            Key: The inn has 12 rooms.
            Student: 40
            Does the student match the key?
        - assistant: "No"
        - user: |-
            Question: Why was the match put off?
            Key: Heavy snow fell.
            Student: It was put off because of the snow.
            Does the student match the key?
        - assistant: "Yes"
        - user: |-
            Question: What covers the roof?
            Key: It is covered with copper.
            Student: the old tower
            Does the student match the key?
        - assistant: "No"
        - user: |-
            Question: {{ question }}
            Key: {{ key }}
            Student: {{ answer }}
            Does the student match the key?
      tests:
        - is: yes
          row: &mill
            question: Who built the mill at Orsby?
            key: The mill at Orsby was built in 1820 by Anna Keel.
            answer: Anna Keel built the mill.
        - {is: no, row: {<<: *mill, answer: Napoleon built it in 1805.}}
        - is: yes
          row: &stop
            question: Why did the mill stop?
            key: The mill stopped in 1911, when a flood broke its wheel.
            answer: flood damage
        - {is: no, row: {<<: *stop, answer: It burned down in a war.}}
        - is: yes
          row: &backup
            question: How long is a backup copy kept?
            key: Each backup copy is kept for thirty days.
            answer: 30 days
        - {is: no, row: {<<: *backup, answer: The backup runs every night at two.}}
        - is: yes
          row: &frog
            question: What do the marsh frog's tadpoles eat?
            key: The tadpoles feed on algae in shallow ponds.
            answer: They eat algae.
        - {is: no, row: {<<: *frog, answer: insects}}
        - is: yes
          row: &bridge
            question: How long is the Tarn bridge?
            key: The Tarn bridge is 420 metres long.
            answer: It has a length of 420 metres.
        - {is: no, row: {<<: *bridge, answer: The Tarn bridge is 900 metres long.}}
        - is: yes
          row: &toll
            question: Who crosses the Tarn bridge for free?
            key: Cyclists cross for free, but cars pay three euros.
            answer: cyclists
        - {is: no, row: {<<: *toll, answer: lorries and buses}}
  - keep: grounded >= 0.58  # real wrong answers are closer than those of the tests
  - set: {source: "{{ path }}", page: "{{ passage_page }}"}
output:
  messages: [{user: "{{ question }}"}, {assistant: "{{ answer }}"}]
  columns: [source, page, grounded]
  split_by: split
