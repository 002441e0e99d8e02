import pytest

from promptmill.core.outcomes import RequestError
from promptmill.core.requests import JobRequest
from promptmill.core.validation import validate
from promptmill.wire.requests import ChatRequest
from tests.worker.engine.driving import answer

ASKED = {"role": "user", "content": "What is the capital of France?"}


def test_a_begun_answer_goes_on_as_the_model_would_have_written_it(smol_engine):
    settings = {"temperature": 0, "ignore_eos": True}
    begun = answer(smol_engine, messages=[ASKED], max_tokens=3, **settings).text
    body = {"messages": [ASKED, {"role": "assistant", "content": begun}], "continue_final_message": True}
    (job,) = ChatRequest.parse(body | settings | {"max_tokens": 3}).to_jobs({})
    rest = answer(smol_engine, **job.model_dump(exclude_unset=True)).text
    assert begun + rest == answer(smol_engine, messages=[ASKED], max_tokens=6, **settings).text


@pytest.mark.parametrize("given", [{"messages": [ASKED]}, {"prompt": "Hi"}])
def test_there_must_be_an_answer_to_continue(given):
    with pytest.raises(RequestError, match="end in the assistant's"):
        validate(JobRequest, given | {"continue_final_message": True})
