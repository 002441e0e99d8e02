"""Each library as its own introduction uses it. Only OPENAI_BASE_URL and the model differ, and temperature is 0.

run.py runs this in a venv that has the libraries and no Promptmill.
CI runs those marked `short`, one for each library.
"""

import asyncio
import json
import os
import sys

import pytest
from pydantic import BaseModel

MODEL, ENCODER = os.environ["MODEL"], os.environ["ENCODER"]
GREEDY = {"model": MODEL, "temperature": 0}
CAPITAL = "What is the capital of France? Answer in one word."
PERSON = "Extract the person: Maria is 31 years old."
WEATHER = "What is the temperature in Oslo?"
DEGREES = "17"
WEATHER_TOOL = {
    "name": "get_temperature",
    "description": "Get the current temperature in a city.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}
CHAT_TOOLS = [{"type": "function", "function": WEATHER_TOOL}]

asked_cities, foreign_hosts = [], []
run_async = asyncio.new_event_loop().run_until_complete  # one loop, as the libraries keep their connections


def _stay_on_this_machine(event, arguments):
    if event == "socket.getaddrinfo" or (event == "socket.connect" and isinstance(arguments[1], tuple)):
        host = arguments[0] if event == "socket.getaddrinfo" else arguments[1][0]
        if host not in ("127.0.0.1", b"127.0.0.1"):
            foreign_hosts.append(host)
            raise ConnectionRefusedError(f"a library tried to reach {host}")


sys.addaudithook(_stay_on_this_machine)  # the libraries are imported after this, in the tests


@pytest.fixture(autouse=True)
def _alone():
    asked_cities.clear()
    foreign_hosts.clear()
    yield
    assert foreign_hosts == []


class Person(BaseModel):
    name: str
    age: int


MARIA = Person(name="Maria", age=31)


def get_temperature(city: str) -> str:
    """Get the current temperature in a city."""
    asked_cities.append(city)
    return f"It is {DEGREES} degrees in {city}."


def user(text):
    return [{"role": "user", "content": text}]


def assert_tool_was_used(answer):
    assert asked_cities == ["Oslo"]
    assert DEGREES in answer


def chat_loop(complete):
    messages = user(WEATHER)
    message = complete(messages=messages, tools=CHAT_TOOLS).choices[0].message
    messages.append(message)
    for call in message.tool_calls:
        result = get_temperature(**json.loads(call.function.arguments))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return complete(messages=messages, tools=CHAT_TOOLS).choices[0].message.content


class TestOpenAI:
    @pytest.fixture
    def client(self):
        import openai

        with openai.OpenAI() as opened:
            yield opened

    @pytest.mark.short
    def test_parsing(self, client):
        chat = client.chat.completions.parse(messages=user(PERSON), response_format=Person, **GREEDY)
        assert chat.choices[0].message.parsed == MARIA
        assert client.responses.parse(input=PERSON, text_format=Person, **GREEDY).output_parsed == MARIA

    def test_a_tool_loop_in_chat(self, client):
        assert_tool_was_used(chat_loop(lambda **fields: client.chat.completions.create(**fields, **GREEDY)))

    @pytest.mark.parametrize("by_id", [True, False])
    def test_a_tool_loop_in_streamed_responses(self, client, by_id):
        tools = [{"type": "function", **WEATHER_TOOL}]
        with client.responses.stream(input=WEATHER, tools=tools, **GREEDY) as stream:
            first = stream.get_final_response()
        (call,) = first.output
        result = get_temperature(**json.loads(call.arguments))
        outputs = [{"type": "function_call_output", "call_id": call.call_id, "output": result}]
        by_items = {"input": [*user(WEATHER), call, *outputs]}
        rest = {"previous_response_id": first.id, "input": outputs} if by_id else by_items
        assert_tool_was_used(client.responses.create(tools=tools, **rest, **GREEDY).output_text)


class TestInstructor:
    @pytest.mark.parametrize("mode", [None, "RESPONSES_TOOLS"])
    def test_extraction(self, mode):
        import instructor

        client = instructor.from_provider(f"openai/{MODEL}", **({"mode": instructor.Mode[mode]} if mode else {}))
        assert client.create(messages=user(PERSON), response_model=Person, temperature=0).model_dump() == dict(MARIA)

    @pytest.mark.short
    def test_partial_objects(self):
        import instructor

        client = instructor.from_provider(f"openai/{MODEL}")
        *_, last = client.create_partial(messages=user(PERSON), response_model=Person, temperature=0)
        assert last.model_dump() == dict(MARIA)


@pytest.mark.parametrize("provider", ["openai", "openai-chat"])
class TestPydanticAI:
    def agent(self, provider, **options):
        from pydantic_ai import Agent

        return Agent(f"{provider}:{MODEL}", model_settings={"temperature": 0}, **options)

    def test_output_type(self, provider):
        assert self.agent(provider, output_type=Person).run_sync(PERSON).output == MARIA

    def test_a_tool_loop(self, provider):
        assert_tool_was_used(self.agent(provider, tools=[get_temperature]).run_sync(WEATHER).output)

    @pytest.mark.short
    def test_a_streamed_tool_loop(self, provider):
        async def run():
            async with self.agent(provider, tools=[get_temperature]).run_stream(WEATHER) as result:
                return await result.get_output()

        assert_tool_was_used(run_async(run()))


@pytest.mark.parametrize("options", [{}, {"use_responses_api": True}], ids=["default", "responses"])
class TestLangChain:
    @pytest.fixture
    def model(self, options):
        from langchain_openai import ChatOpenAI

        return ChatOpenAI(**GREEDY, **options)

    @pytest.mark.short
    def test_structured_output(self, model):
        assert model.with_structured_output(Person).invoke(PERSON) == MARIA

    def test_a_streamed_tool_loop(self, model):
        from langchain_core.tools import tool

        bound = model.bind_tools([thermometer := tool(get_temperature)])
        first, *rest = bound.stream(WEATHER)
        reply = sum(rest, first)
        assert_tool_was_used(bound.invoke([*user(WEATHER), reply, *map(thermometer.invoke, reply.tool_calls)]).text)


class TestLiteLLM:
    settings = GREEDY | {"model": f"openai/{MODEL}"}

    @pytest.mark.short
    def test_a_stream_a_schema_and_a_response(self):
        import litellm

        chunks = litellm.completion(messages=user(CAPITAL), stream=True, **self.settings)
        assert "Paris" in "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
        reply = litellm.completion(messages=user(PERSON), response_format=Person, **self.settings)
        assert Person.model_validate_json(reply.choices[0].message.content) == MARIA
        assert "Paris" in litellm.responses(input=CAPITAL, **self.settings).output_text

    def test_a_tool_loop(self):
        import litellm

        assert_tool_was_used(chat_loop(lambda **fields: litellm.completion(**fields, **self.settings)))


class TestAgentsSDK:
    def agent(self, **options):
        from agents import Agent, ModelSettings

        # What stands before the first slash names the provider.
        return Agent(name="Helper", model=f"openai/{MODEL}", model_settings=ModelSettings(temperature=0), **options)

    @pytest.mark.short
    def test_output_type(self):
        from agents import Runner

        assert run_async(Runner.run(self.agent(output_type=Person), PERSON)).final_output == MARIA

    @pytest.mark.parametrize("streamed", [False, True])
    def test_a_tool_loop(self, streamed):
        from agents import Runner, function_tool

        async def run():
            agent = self.agent(tools=[function_tool(get_temperature)])
            if not streamed:
                return await Runner.run(agent, WEATHER)
            result = Runner.run_streamed(agent, WEATHER)
            assert "raw_response_event" in {event.type async for event in result.stream_events()}
            return result

        assert_tool_was_used(run_async(run()).final_output)


class TestEmbeddings:
    question = "Why was I charged twice?"
    passages = ("The ferry leaves at noon.", "My card was billed two times.", "Oaks grow by the river.")

    def assert_finds_the_bill(self, query, vectors):
        assert [len(vector) for vector in vectors] == [384] * 3
        cosines = [sum(a * b for a, b in zip(query, vector, strict=True)) for vector in vectors]
        assert cosines[1] > 0.4 > 0.2 > max(cosines[0], cosines[2])

    def test_openai(self):
        import openai

        with openai.OpenAI() as client:
            reply = client.embeddings.create(model=ENCODER, input=[self.question, *self.passages])
        query, *vectors = (item.embedding for item in reply.data)
        self.assert_finds_the_bill(query, vectors)

    def test_langchain(self):
        from langchain_openai import OpenAIEmbeddings

        model = OpenAIEmbeddings(model=ENCODER, check_embedding_ctx_length=False)
        self.assert_finds_the_bill(model.embed_query(self.question), model.embed_documents(list(self.passages)))

    @pytest.mark.short
    def test_llama_index(self):
        from llama_index.embeddings.openai_like import OpenAILikeEmbedding

        model = OpenAILikeEmbedding(model_name=ENCODER, api_base=os.environ["OPENAI_BASE_URL"])
        query = model.get_query_embedding(self.question)
        self.assert_finds_the_bill(query, model.get_text_embedding_batch(list(self.passages)))
