"""A pydantic class as a JSON schema, with rules that pydantic's own would leave out."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

_DECIMAL_BOUNDS = {"ge": "minimum", "le": "maximum", "gt": "exclusiveMinimum", "lt": "exclusiveMaximum"}
_KEY_PATTERNS = {"int": "^(?:0|[1-9][0-9]{0,14})$", "float": r"^(?:0|[1-9][0-9]{0,8})(?:\.[0-9]{1,6})?$"}


def schema_of(model: type[BaseModel]) -> dict[str, Any]:
    return model.model_json_schema(schema_generator=_Fuller)


class _Fuller(GenerateJsonSchema):
    def decimal_schema(self, schema: core_schema.DecimalSchema) -> dict[str, Any]:
        given: dict[str, Any] = dict(schema)
        rules = [{keyword: float(given[name])} for name, keyword in _DECIMAL_BOUNDS.items() if name in given]
        rules += [{"multipleOf": float(given["multiple_of"])}] if "multiple_of" in given else []
        digits = given.get("max_digits")
        if (places := given.get("decimal_places", digits and digits // 2)) is not None:
            rules.append({"multipleOf": 10**-places})
        if digits:
            rules.append({"exclusiveMinimum": -(10 ** (digits - places)), "exclusiveMaximum": 10 ** (digits - places)})
        return {"type": "number"} | ({"allOf": rules} if rules else {})

    def dict_schema(self, schema: core_schema.DictSchema) -> dict[str, Any]:
        pattern = _KEY_PATTERNS.get(schema["keys_schema"]["type"]) if "keys_schema" in schema else None
        return super().dict_schema(schema) | ({"propertyNames": {"pattern": pattern}} if pattern else {})
