"""Functions that a model may call, and its calls, in the shapes of OpenAI's chat completions."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from promptmill.core.fields import FilledText, JsonObject, Strict, Text, all_different, storable
from promptmill.core.outcomes import RequestError

MAX_TOOLS = 128
MAX_TOOLS_BYTES = 2**20  # of all together
ToolName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:-]{1,128}$")]
_NO_PARAMETERS = {"type": "object", "properties": {}, "additionalProperties": False}


def _describes_an_object(schema: dict[str, Any]) -> dict[str, Any]:
    if schema.get("type", "object") != "object":
        raise ValueError("must have the `type` 'object', whose properties are the arguments")
    return schema


class Function(Strict):
    name: ToolName
    description: Text | None = None
    parameters: Annotated[JsonObject, AfterValidator(_describes_an_object)] | None = None
    strict: bool | None = Field(None, description="Without effect: arguments always follow `parameters`.")

    @property
    def arguments_schema(self) -> dict[str, Any]:
        """Tools seldom say that they take no other arguments than those they list, but that is what they mean."""
        schema = self.parameters or {}
        lists_nothing = not schema.get("properties") and schema.keys() <= {"type", "properties", "title", "description"}
        return _NO_PARAMETERS if lists_nothing else schema | {"type": "object"}


class Tool(Strict):
    type: Literal["function"]
    function: Function

    def for_template(self) -> dict[str, Any]:
        """Some templates fail without a description or parameters."""
        name, description, parameters = self.function.name, self.function.description, self.function.parameters
        parameters = parameters or {"type": "object", "properties": {}}
        return {
            "type": "function",
            "function": {"name": name, "description": description or "", "parameters": parameters},
        }


def _distinct_and_small(tools: list[Tool]) -> list[Tool]:
    all_different([tool.function.name for tool in tools])
    if (size := sum(len(tool.model_dump_json(exclude_none=True)) for tool in tools)) > MAX_TOOLS_BYTES:
        raise ValueError(f"takes {size:,} bytes; the limit is {MAX_TOOLS_BYTES:,}")
    return tools


Tools = Annotated[list[Tool], Field(max_length=MAX_TOOLS), AfterValidator(_distinct_and_small)]


def require_enforceable(tools: list[Tool]) -> None:
    # Imported here, as llguidance is slow to load and most processes never need it.
    from promptmill.core.schemas.compiled import compile_schema
    from promptmill.core.schemas.document import SchemaError

    for index, tool in enumerate(tools):
        try:
            compile_schema(tool.function.arguments_schema)
        except SchemaError as error:
            param = f"tools[{index}].function.parameters"
            message = f"`{param}`, of {tool.function.name}, cannot be enforced: {error}"
            raise RequestError(message, param=param, code="unsupported_constraint") from None


class FunctionName(Strict):
    name: ToolName


class NamedTool(Strict):
    type: Literal["function"]
    function: FunctionName


class AllowedTools(Strict):
    mode: Literal["auto", "required"]
    tools: list[NamedTool] = Field(min_length=1, max_length=MAX_TOOLS)


class ChosenTools(Strict):
    type: Literal["function", "allowed_tools"]
    function: FunctionName | None = None
    allowed_tools: AllowedTools | None = None

    @model_validator(mode="after")
    def _has_the_field_of_its_type(self) -> Self:
        if not getattr(self, self.type) or (self.function and self.allowed_tools):
            raise ValueError(f"needs `{self.type}` beside its `type`, and nothing else")
        return self

    @property
    def names(self) -> list[str]:
        named = [tool.function for tool in self.allowed_tools.tools] if self.allowed_tools else [self.function]
        return [function.name for function in named if function]


ToolChoice = Literal["none", "auto", "required"] | ChosenTools


def _as_json_text(arguments: Any) -> Any:
    """Training data often holds the object itself."""
    return json.dumps(arguments, ensure_ascii=False) if isinstance(arguments, dict) else arguments


class CalledFunction(Strict):
    name: ToolName
    arguments: Annotated[Text, BeforeValidator(_as_json_text)]

    @model_validator(mode="after")
    def _has_readable_arguments(self) -> Self:
        storable(self.parsed_arguments)
        return self

    @property
    def parsed_arguments(self) -> dict[str, Any]:
        try:
            arguments = json.loads(self.arguments or "{}")
        except (ValueError, RecursionError):
            arguments = None
        if not isinstance(arguments, dict):
            raise ValueError("`arguments` must be the text of a JSON object")
        return arguments


class EarlierCall(Strict):
    id: FilledText | None = None
    type: Literal["function"] = "function"
    function: CalledFunction
