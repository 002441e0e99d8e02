import json
import os
import random
import re
import subprocess

from playwright.sync_api import expect
from tokenizers import Tokenizer

from tests.api.console.helpers import API_KEY, CONTEXT_TOKENS, ENDLESS, MARKUP, answer_format, button, field, fill_in
from tests.harness.waiting import wait_until
from tests.tiny_models import write_tiny_llama, write_tiny_tokenizer

AWKWARD = "it's \"$(echo no)\" `echo no` $HOME !! \\' \\\\ \n@file \x1b[2J\x9b\u202e\u2028 é 😀 \U000e0041"
# As on a slow network: a stream's headers arrive, and its text is still on the way.
LAGGING_STREAMS = """() => {
  const fetchNow = fetch;
  window.fetch = async (path, options) => {
    const response = await fetchNow(path, options);
    if (!path.endsWith("completions")) return response;
    const start = (stream) => options.signal.addEventListener("abort", () => stream.error(options.signal.reason));
    return new Response(new ReadableStream({ start }), response);
  };
}"""


def sent_by(page, action):
    """Returns the id of the job that answered."""
    with page.expect_response(re.compile("/completions$")) as answered:
        action()
    return answered.value.headers.get("x-request-id")


def say(page, text):
    field(page, "Prompt").fill(text)
    return sent_by(page, lambda: page.keyboard.press("Control+Enter"))


def shown_job(api, page, job_id):
    expect(page.locator(".usage a")).to_have_attribute("href", f"#/jobs/{job_id}")
    return api.result(job_id)


def exchange(api, page, text):
    return shown_job(api, page, say(page, text))


def never_end(page):
    page.get_by_text("Penalties and limits").click()
    fill_in(page, dict.fromkeys(["Max tokens", "Min tokens"], ENDLESS["max_tokens"]))


def run_copied_command(page):
    button(page, "Copy as curl").click()
    expect(page.locator(".copied")).to_be_visible()
    command = page.evaluate("navigator.clipboard.readText()")
    assert API_KEY not in command
    variables = {"PATH": os.environ["PATH"], "PROMPTMILL_API_KEY": API_KEY}
    return json.loads(subprocess.run(["sh", "-c", command], env=variables, capture_output=True, check=True).stdout)


def force_answer(page, text):
    answer_format(page).select_option("choices")
    field(page, "Choices").fill(text)


def test_a_conversation_keeps_its_turns_until_it_is_reset(api, visit):
    page = visit("playground")
    force_answer(page, MARKUP)
    fill_in(page, {"System prompt": "Be brief."})
    exchange(api, page, MARKUP + "?")
    job = exchange(api, page, "And then?")

    said = [MARKUP + "?", MARKUP, "And then?"]
    assert [message["content"] for message in job["request"]["messages"]] == ["Be brief.", *said]
    expect(page.get_by_role("log").locator(".text:visible")).to_have_text([*said, MARKUP])
    expect(page.locator(".usage")).to_contain_text(f"Context {job['usage']['total_tokens']} of {CONTEXT_TOKENS:,}")
    expect(page.locator(".usage")).to_contain_text(re.compile(r"[1-9][\d,.]* tok/s"))

    button(page, "Reset").click()
    expect(page.get_by_text("Start a conversation")).to_be_visible()
    assert [message["role"] for message in exchange(api, page, "Anew")["request"]["messages"]] == ["system", "user"]


def test_thinking_is_folded_and_kept_out_of_the_next_turn(api, visit):
    page = visit("playground")
    force_answer(page, "Four.")
    field(page, "Reasoning").check()
    fill_in(page, {"Most tokens of reasoning": 20, "Seed": 1})
    [choice] = exchange(api, page, "2 + 2?")["choices"]
    expect(page.locator(".thinking summary")).to_have_text("Thinking · 20 tokens")
    expect(page.locator(".written")).to_have_text("Four.")
    thinking = page.locator(".thinking .text")
    expect(thinking).to_be_hidden()
    page.get_by_text("Thinking", exact=True).click()
    expect(thinking).to_be_visible()
    assert thinking.text_content() == choice["reasoning"]

    field(page, "Reasoning").uncheck()
    request = exchange(api, page, "Sure?")["request"]
    assert request["messages"][1] == {"role": "assistant", "content": "Four."}
    assert request["thinking"] == "off"


def test_a_raw_completion_streams_with_every_control_and_stops(api, visit):
    page = visit("playground")
    button(page, "Completion").click()
    page.get_by_text("Penalties and limits").click()
    tokens = ENDLESS["max_tokens"]
    controls = {
        "Max tokens": ("max_tokens", tokens),
        "Min tokens": ("min_tokens", tokens),
        "Temperature": ("temperature", 1.25),
        "Top p": ("top_p", 0.97),
        "Top k": ("top_k", 200),
        "Min p": ("min_p", 0.001),
        "Seed": ("seed", 2**63 - 1),
        "Repetition penalty": ("repetition_penalty", 1.1),
        "Presence penalty": ("presence_penalty", -0.5),
        "Frequency penalty": ("frequency_penalty", 0),
        "Decaying penalty": ("penalty_add", 0.3),
        "Decay per token": ("penalty_decay", 0.9),
        "Truncate prompt to": ("truncate_prompt_tokens", 100),
    }
    fill_in(page, {label: value for label, (_, value) in controls.items()} | {"Stop strings": "END\n\\n\\n"})
    job_id = say(page, "Once upon")
    expect(page.locator(".written")).not_to_be_empty()
    button(page, "Stop").click()

    expect(page.get_by_role("log")).to_contain_text("Stopped")
    job = api.result(job_id)
    assert job["status"] == "cancelled"
    assert job["choices"][0]["text"] == page.locator(".written").text_content()
    assert job["request"] == dict(controls.values(), prompt="Once upon", stop=["END", "\n\n"], model=api.model)


def test_a_refused_message_comes_back_to_be_changed(visit):
    page = visit("playground")
    fill_in(page, {"Top p": 3})
    say(page, "Hello")
    expect(page.get_by_role("alert")).to_contain_text("“Top p”")
    expect(field(page, "Top p")).to_have_attribute("aria-invalid", "true")
    expect(field(page, "Prompt")).to_have_value("Hello")
    expect(page.get_by_role("log")).not_to_contain_text("Hello")


def test_a_refused_request_leaves_the_last_answer_and_a_reload_the_typing(api, visit):
    page = visit("playground")
    button(page, "Completion").click()
    fill_in(page, {"Max tokens": 8, "Temperature": 2})
    job = exchange(api, page, "Once upon")
    fill_in(page, {"Top p": 3})
    say(page, "Once upon")
    expect(page.get_by_role("alert")).to_contain_text("“Top p”")
    shown_job(api, page, job["id"])
    fill_in(page, {"Top p": ""})
    text = run_copied_command(page)["choices"][0]["text"]
    assert text == page.locator(".written").text_content() == job["choices"][0]["text"]

    page.reload()
    button(page, "Completion").click()
    expect(field(page, "Prompt")).to_have_value("Once upon")
    expect(field(page, "Temperature")).to_have_value("2")


def test_the_copied_command_repeats_the_request(api, visit):
    page = visit("playground")
    fill_in(page, {"Max tokens": 8, "Seed": 1})
    job = exchange(api, page, AWKWARD)
    assert run_copied_command(page)["choices"][0]["message"]["content"] == job["choices"][0]["text"]
    [again] = api.get("/v1/jobs", limit=1)["data"]
    assert again["id"] != job["id"]
    assert (again["request"], again["choices"]) == (job["request"], job["choices"])
    assert again["request"]["messages"][0]["content"] == AWKWARD


def test_the_copied_command_gives_the_text_on_screen_without_a_typed_seed(api, visit):
    page = visit("playground")
    button(page, "Completion").click()
    fill_in(page, {"Max tokens": 24, "Temperature": 2})
    job = exchange(api, page, "Once upon")
    expect(page.locator(".usage")).to_contain_text(f"seed {job['seed']}")
    assert run_copied_command(page)["choices"][0]["text"] == page.locator(".written").text_content()
    assert exchange(api, page, "Once upon")["seed"] != job["seed"]


def test_an_answer_that_ended_before_it_was_stopped_is_shown_whole(api, visit):
    page = visit("playground")
    page.get_by_text("Penalties and limits").click()
    fill_in(page, {"Max tokens": 60, "Min tokens": 60})
    page.evaluate(LAGGING_STREAMS)
    job_id = say(page, "Hello")
    [choice] = api.result(job_id)["choices"]
    assert page.locator(".written").text_content() != choice["text"]
    button(page, "Stop").click()
    shown_job(api, page, job_id)
    assert page.locator(".written").text_content() == choice["text"]


def test_a_double_click_sends_and_escape_stops(api, visit):
    page = visit("playground")
    never_end(page)
    field(page, "Prompt").fill("Hello")
    job_id = sent_by(page, button(page, "Send").dblclick)
    expect(page.locator(".written")).not_to_be_empty()
    assert api.get(f"/v1/jobs/{job_id}")["status"] == "running"
    page.keyboard.press("Escape")
    assert shown_job(api, page, job_id)["status"] == "cancelled"
    expect(page.locator(".answer small")).to_have_text("Stopped")


def test_what_is_typed_meanwhile_stays_beside_a_message_that_comes_back(visit):
    page = visit("playground")
    prompt, held = field(page, "Prompt"), []
    fill_in(page, {"Top p": 3})
    with page.route("**/completions", lambda route: held.append(route)):
        for end in (lambda: held.pop().continue_(), lambda: prompt.press("Escape")):
            prompt.fill("First")
            with page.expect_request("**/completions"):
                prompt.press("Enter")
            page.keyboard.type("Sec")
            end()
            expect(prompt).to_have_value("First\nSec")
            page.keyboard.type("ond")
            expect(prompt).to_have_value("First\nSecond")
        held.pop().abort()


def test_each_mode_keeps_its_own_turns_and_draft(api, visit):
    page = visit("playground")
    force_answer(page, "Yes")
    exchange(api, page, "Chatting")
    field(page, "Prompt").fill("Not sent")
    button(page, "Completion").click()
    expect(page.get_by_text("Give the model a beginning")).to_be_visible()
    exchange(api, page, "Completing")
    button(page, "Chat").click()

    expect(field(page, "Prompt")).to_have_value("Not sent")
    expect(page.get_by_role("log").locator(".text:visible")).to_have_text(["Chatting", "Yes"])
    messages = exchange(api, page, "More")["request"]["messages"]
    assert [message["content"] for message in messages] == ["Chatting", "Yes", "More"]


def test_after_a_look_at_a_job_the_latest_turn_is_in_view_and_followed(api, visit):
    page = visit("playground")
    force_answer(page, "Yes")
    exchange(api, page, "line\n" * 60)
    page.locator(".usage a").click()
    expect(page.locator(".facts").first).to_be_visible()
    page.go_back()
    expect(page.locator(".written")).to_be_in_viewport()

    answer_format(page).select_option("")
    never_end(page)
    say(page, "Go on")
    page.get_by_role("link", name="Overview").click()
    expect(page.locator(".job-item").first).to_be_visible()
    page.go_back()
    log = page.get_by_role("log")
    height_px = log.evaluate("log => log.scrollHeight")
    wait_until(lambda: log.evaluate("log => log.scrollHeight") > height_px + 200, "the answer to grow")
    button(page, "Stop").click()
    expect(page.get_by_text("Stopped")).to_be_in_viewport()


def test_an_empty_answer_says_why(api, visit):
    page = visit("playground")
    field(page, "Reasoning").check()
    fill_in(page, {"Max tokens": 3, "Seed": 1})
    exchange(api, page, "Think")
    expect(page.locator(".answer small")).to_have_text("Empty answer: the reasoning used all the tokens")
    expect(page.locator(".thinking .text")).to_be_visible()

    button(page, "Completion").click()
    page.get_by_text("Penalties and limits").click()
    fill_in(page, {"Temperature": 0})
    text = exchange(api, page, "Hello")["choices"][0]["text"]
    fill_in(page, {"Stop strings": text[0].replace("\n", "\\n")})
    exchange(api, page, "Hello")
    expect(page.locator(".answer small")).to_contain_text("began with a stop string")
    page.locator(".usage a").click()
    expect(page.locator(".answers")).to_contain_text("began with a stop string")


def test_a_bad_pattern_gets_one_sentence(visit):
    page = visit("playground")
    answer_format(page).select_option("regex")
    fill_in(page, {"Regular expression": "(ab"})
    say(page, "Hello")
    expect(page.get_by_role("alert")).to_have_text(re.compile(r"^[^:]* cannot be enforced: unclosed group\.?$"))
    expect(field(page, "Regular expression")).to_have_attribute("aria-invalid", "true")


def test_a_call_is_shown_and_can_be_answered(api, visit):
    page = visit("playground")
    page.get_by_text("Tools", exact=True).click()
    button(page, "Insert an example").click()
    expect(field(page, "Tools, as JSON")).to_have_value(re.compile("get_weather"))
    parameters = {"type": "object", "properties": {"city": {"const": MARKUP}}, "required": ["city"]}
    flat = {"type": "function", "name": "weather", "parameters": parameters}
    fill_in(page, {"Tools, as JSON": json.dumps({"tools": [flat]}), "Seed": 1})
    page.get_by_role("combobox", name="Call a tool").select_option("required")
    field(page, "Allow several calls at once").uncheck()
    [call] = exchange(api, page, "Rain?")["choices"][0]["tool_calls"]
    written = f"weather({call['function']['arguments']})"
    expect(page.locator(".call .text")).to_have_text(written)

    button(page, "Send result").click()
    expect(page.get_by_role("alert")).to_contain_text("Type each call's result")
    fill_in(page, {"Result of weather": "Sunny", "Top p": 3})
    sent_by(page, button(page, "Send result").click)
    expect(field(page, "Top p")).to_have_attribute("aria-invalid", "true")
    expect(field(page, "Prompt")).to_be_focused()
    fill_in(page, {"Top p": 1, "Max tokens": 8})
    request = shown_job(api, page, sent_by(page, lambda: field(page, "Result of weather").press("Enter")))["request"]
    assert request["tool_choice"] == "auto"
    assert request["messages"][1:] == [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "Sunny", "tool_call_id": call["id"]},
    ]
    expect(field(page, "Result of weather")).not_to_be_editable()
    page.locator(".usage a").click()
    expect(page.locator(".passage .text")).to_contain_text(["Rain?", written, "Sunny"])


def test_several_calls_in_one_answer_each_get_a_result(start_service, page, tmp_path):
    token_id = write_tiny_tokenizer(tmp_path)
    path = str(write_tiny_llama(tmp_path, vocab_size=token_id + 1) / "tokenizer.json")
    tokenizer = Tokenizer.from_file(path)
    tokenizer.add_tokens(["<tool_call>"])
    tokenizer.save(path)
    api = start_service(model=tmp_path)
    tool = {"name": "roll", "parameters": {"type": "object", "properties": {}, "additionalProperties": False}}
    page.goto(f"{api.url}/#/playground")
    page.get_by_text("Tools", exact=True).click()
    fill_in(page, {"Tools, as JSON": json.dumps(tool), "Seed": 1, "Max tokens": 200})
    page.get_by_role("combobox", name="Call a tool").select_option("required")
    eager = {"logit_bias": {token_id: 100}}  # a random model would never begin a second call
    with page.route("**/completions", lambda route: route.continue_(post_data=route.request.post_data_json | eager)):
        calls = exchange(api, page, "Roll")["choices"][0]["tool_calls"]

    assert len(calls) > 1
    results = field(page, "Result of roll")
    expect(results).to_have_count(len(calls))
    results.first.fill("0")
    button(page, "Send results").click()
    expect(page.get_by_role("alert")).to_contain_text("for every call")
    for index, result in enumerate(results.all()):
        result.fill(str(index))
    fill_in(page, {"Max tokens": 4})
    messages = shown_job(api, page, sent_by(page, button(page, "Send results").click))["request"]["messages"]
    assert [(m["tool_call_id"], m["content"]) for m in messages[2:]] == [(c["id"], str(i)) for i, c in enumerate(calls)]


def test_any_text_survives_the_shell(visit):
    chance = random.Random(0)
    texts = ["".join(chance.choices([*AWKWARD, *"''\\\\u0\0\x7f\r"], k=chance.randrange(30))) for _ in range(300)]
    commands = visit("playground").evaluate(
        """async (texts) => {
          const { curlCommand } = await import("./console/lib/curl.js");
          return texts.map((prompt) => curlCommand("http://localhost/it's", { prompt }, false));
        }""",
        texts,
    )
    assert all(command.replace("\\\n", "").isprintable() for command in commands)
    script = "\n".join(['curl() { printf "%s\\n" "$6"; }', *commands])
    for shell in ("sh", "bash"):
        bodies = subprocess.run([shell], input=script.encode(), capture_output=True, check=True).stdout.splitlines()
        assert [json.loads(body)["prompt"] for body in bodies] == texts


def test_without_a_clipboard_the_command_is_shown(visit):
    page = visit("playground")
    page.evaluate("delete Navigator.prototype.clipboard")  # as on plain HTTP from another machine
    field(page, "Prompt").fill("Not sent yet")
    button(page, "Copy as curl").click()
    expect(field(page, "Command")).to_have_value(re.compile("^curl .*Not sent yet", re.DOTALL))
