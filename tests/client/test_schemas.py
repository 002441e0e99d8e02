from decimal import Decimal
from typing import Annotated

from pydantic import Field, create_model

from benchmarks.schemas import validity
from promptmill.client.python.schemas import schema_of
from tests.worker.engine.driving import engine_for

LEFT_OUT_BY_PYDANTIC = [
    Annotated[Decimal, Field(max_digits=6, decimal_places=2)],
    Annotated[Decimal, Field(max_digits=3, gt=0)],
    Annotated[Decimal, Field(decimal_places=1, ge=0, le=100)] | None,
    Decimal | bool,
    Annotated[dict[int, bool], Field(min_length=1)],
]


def test_answers_keep_the_rules_that_only_the_class_has(tiny_model):
    engine = engine_for(tiny_model)
    for kind in LEFT_OUT_BY_PYDANTIC:
        model = create_model("Record", value=(kind, ...))
        for outcome in validity.outcomes(engine, schema_of(model), answers=4):
            assert model.model_validate_json(outcome.choices[0].text)
