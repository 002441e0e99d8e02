import json
import os
import random
import re
import subprocess

from playwright.sync_api import expect

from tests.api.console.helpers import API_KEY, CONTEXT_TOKENS, ENDLESS, MARKUP, answer_format, button, field, fill_in

AWKWARD = "it's \"$(echo no)\" `echo no` $HOME !! \\' \\\\ \n@file \x1b[2J\x9b\u202e\u2028 é 😀 \U000e0041"


def say(page, text):
    """Returns the id of the job that answered."""
    field(page, "Prompt").fill(text)
    with page.expect_response(re.compile("/completions$")) as answered:
        page.keyboard.press("Control+Enter")
    return answered.value.headers.get("x-request-id")


def exchange(api, page, text):
    job_id = say(page, text)
    expect(page.locator(".usage a")).to_have_attribute("href", f"#/jobs/{job_id}")
    return api.result(job_id)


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
    [choice] = exchange(api, page, "2 + 2?")["choices"]
    expect(page.locator(".written")).to_have_text("Four.")
    thinking = page.locator(".thinking .text")
    expect(thinking).to_be_hidden()
    page.get_by_text("Thinking", exact=True).click()
    expect(thinking).to_be_visible()
    assert thinking.text_content() == choice["reasoning"]

    field(page, "Reasoning").uncheck()
    request = exchange(api, page, "Sure?")["request"]
    assert request["messages"][1] == {"role": "assistant", "content": "Four."}
    assert request["chat_template_kwargs"] == {"enable_thinking": False}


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
    assert job["choices"][0]["text"].startswith(page.locator(".written").text_content())
    assert job["request"] == dict(controls.values(), prompt="Once upon", stop=["END", "\n\n"], model=api.model)


def test_a_refused_message_comes_back_to_be_changed(visit):
    page = visit("playground")
    fill_in(page, {"Top p": 3})
    say(page, "Hello")
    expect(page.get_by_role("alert")).to_contain_text("top_p")
    expect(field(page, "Top p")).to_have_attribute("aria-invalid", "true")
    expect(field(page, "Prompt")).to_have_value("Hello")
    expect(page.get_by_role("log")).not_to_contain_text("Hello")


def test_the_copied_command_repeats_the_request(api, visit):
    page = visit("playground")
    fill_in(page, {"Max tokens": 8, "Seed": 1})
    job = exchange(api, page, AWKWARD)
    button(page, "Copy as curl").click()
    expect(page.locator(".copied")).to_be_visible()
    command = page.evaluate("navigator.clipboard.readText()")
    assert API_KEY not in command

    variables = {"PATH": os.environ["PATH"], "PROMPTMILL_API_KEY": API_KEY}
    ran = subprocess.run(["sh", "-c", command], env=variables, capture_output=True, check=True)
    assert ran.stdout.endswith(b"data: [DONE]\n\n")
    [again] = api.get("/v1/jobs", limit=1)["data"]
    assert again["id"] != job["id"]
    assert (again["request"], again["choices"]) == (job["request"], job["choices"])
    assert again["request"]["messages"][0]["content"] == AWKWARD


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
