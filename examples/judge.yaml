steps:
  - generate: {into: answer, prompt: "What is the capital of {{ country }}?", temperature: 0, max_tokens: 40}
  - decide:
      model: judge:large-model
      into: right
      prompt: "Country: {{ country }}\nClaim: {{ answer }}\nIs this claim about its capital true? Yes or no?"
      tests:
        - {is: yes, row: {country: Spain, answer: The capital of Spain is Madrid.}}
        - {is: yes, row: {country: Peru, answer: The capital of Peru is Lima.}}
        - {is: no, row: {country: Italy, answer: The capital of Italy is Milan.}}
        - {is: no, row: {country: Brazil, answer: The capital of Brazil is Rio de Janeiro.}}
  - keep: right >= 0.5
