import csv
import json

import pytest
from openai.types import Decision

from tests.api.helpers import batch_file, error_of, openai_client, run_batch

PREDICATE = {"type": "predicate", "instructions": "Is it late?"}
CHOICE = {
    "type": "choice",
    "name": "team",
    "instructions": [{"type": "input_text", "text": "Who?"}, {"type": "input_json", "data": {"open": 2}}],
    "choices": [{"value": "true", "description": "as text"}, {"value": True}, {"value": "b"}],
}
SCORE = {"type": "score", "instructions": "How bad?", "levels": [{"label": "c"}, {"label": "d"}, {"label": "e"}]}
ASKED = {"input": "My parcel has not come.", "questions": [PREDICATE, CHOICE, SCORE]}
CALL = {"type": "function_call", "call_id": "1", "name": "track", "arguments": "{}"}
OUTPUT = {"type": "function_call_output", "call_id": "1", "output": "lost"}


def test_the_official_client_gets_an_answer_of_each_kind(service):
    decisions = openai_client(service).decisions
    reply = decisions.create(model=service.model, **ASKED)
    predicate, choice, score = reply.answers
    assert (predicate.type, predicate.name, choice.name) == ("predicate", None, "team")
    assert 0 < predicate.probability < 1
    assert [own.value for own in choice.probabilities] == ["true", True, "b"]
    assert sum(own.probability for own in choice.probabilities) == pytest.approx(1)
    assert (choice.confidence, choice.choice) == max((own.probability, own.value) for own in choice.probabilities)
    assert [(own.label, own.value) for own in score.probabilities] == [("c", 0), ("d", 1), ("e", 2)]
    assert score.score == pytest.approx(sum(own.value * own.probability for own in score.probabilities))
    assert reply.usage.output_tokens == 0

    as_message = [{"role": "user", "content": [{"type": "input_text", "text": ASKED["input"]}]}]
    assert decisions.create(model=service.model, input=as_message, questions=[SCORE]).answers == [score]


def test_every_item_of_a_conversation_reaches_the_model(service):
    items = [{"role": "developer", "content": "Judge."}, {"role": "user", "content": "Where is it?"}, CALL, OUTPUT]
    response = service.http.post("/v1/decisions", json={"input": items, "questions": [PREDICATE]})
    messages = service.get(f"/v1/jobs/{response.headers['x-request-id']}")["request"]["messages"]
    assert [message["role"] for message in messages] == ["system", "user", "assistant", "user"]
    assert "track" in messages[2]["content"]
    assert "lost" in messages[3]["content"]


def test_a_batch_answers_as_the_route_does(service):
    content = batch_file([ASKED, {**ASKED, "questions": [{"type": "score"}]}], "/v1/decisions")
    batch = run_batch(service, content, endpoint="/v1/decisions")
    [answered], [refused] = (service.file_lines(batch[name]) for name in ("output_file_id", "error_file_id"))
    Decision.model_validate(answered["response"]["body"])
    assert answered["response"]["body"]["answers"] == service.post("/v1/decisions", **ASKED)["answers"]
    assert refused["response"]["body"]["error"]["param"] == "questions[0].instructions"

    export = f"/v1/batches/{batch['id']}/export"
    *table, _ = csv.DictReader(service.http.get(export, params={"format": "csv"}).iter_lines())
    assert [(row["question"], row["name"]) for row in table] == [("0", ""), ("1", "team"), ("2", "")]
    assert float(table[2]["score"]) == answered["response"]["body"]["answers"][2]["score"]
    chats = [json.loads(line)["messages"] for line in service.http.get(export, params={"rows": "chat"}).iter_lines()]
    assert ["How bad?" in asked["content"] for asked, _ in chats] == [False, False, True]


@pytest.mark.parametrize(
    ("changes", "param"),
    [
        ({"questions": []}, "questions"),
        ({"questions": [PREDICATE] * 401}, "questions"),
        ({"questions": ["Is it?"]}, "questions[0]"),
        ({"questions": [PREDICATE, {**PREDICATE, "type": "rank"}]}, "questions[1].type"),
        ({"questions": [{"instructions": "Is it?"}]}, "questions[0].type"),
        ({"questions": [{**PREDICATE, "instructions": " "}]}, "questions[0].instructions"),
        ({"questions": [{**PREDICATE, "levels": []}]}, "questions[0].levels"),
        ({"questions": [{**CHOICE, "choices": [{"value": "a"}]}]}, "questions[0].choices"),
        ({"questions": [{**CHOICE, "choices": [{"value": "a"}] * 2}]}, "questions[0].choices"),
        ({"questions": [{**CHOICE, "choices": [{"value": "a"}, {"value": 1}]}]}, "questions[0].choices[1].value"),
        ({"questions": [{**SCORE, "levels": [{"label": "a"}, {"label": ""}]}]}, "questions[0].levels[1].label"),
        ({"input": []}, "input"),
        ({"input": "word " * 5000}, "input"),
        ({"input": [OUTPUT]}, "input[0].call_id"),
        ({"input": [{"role": "tool", "content": "a"}]}, "input[0].role"),
        ({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "input[0].content[0].type"),
        ({"temperature": 0}, "temperature"),
    ],
)
def test_a_bad_request_names_its_field(service, changes, param):
    assert error_of(service.http.post("/v1/decisions", json=ASKED | changes), 400)["param"] == param


def test_too_many_choices_are_refused_at_once(service):
    response = service.http.post("/v1/jobs", json={"prompt": "Pick.", "choices": list(map(str, range(20_001)))})
    assert error_of(response, 400)["param"] == "choices"
