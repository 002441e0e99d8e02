"""Writing a batch's dataset, and saying how it went."""

from collections.abc import Iterator

from promptmill.cli.messages import INCOMPLETE, print_json, say
from promptmill.cli.reports.funnel import funnel_lines
from promptmill.cli.reports.labels import label_lines, trial_lines
from promptmill.client.connection import Client, Object, batch_path
from promptmill.client.following import stop_notice, unmarked_rows
from promptmill.client.outputs import Output, awaits_answers, save
from promptmill.client.reporting import counted, duration


def deliver(client: Client, batch_id: str, output: Output, as_json: bool, *, is_repeat: bool = False) -> int:
    """Returns the exit code. `is_repeat` says that the batch had ended before this command began."""
    manifest = client.get(f"{batch_path(batch_id)}/manifest", **output.flaws_query)
    for step in manifest["steps"] if is_repeat else ():
        step |= {"generated": 0, "reused": step["generated"] + step["reused"]}
    # A recipe that stopped at its start must not replace an earlier dataset with nothing.
    written = {} if stop_notice(manifest) and not manifest["counts"]["rows"] else save(client, manifest, output)
    if as_json:
        print_json(manifest | {"files": written})
    if awaits_answers(manifest):
        return _ask_for_answers(manifest, written)
    return _summarise(manifest, written)


def _ask_for_answers(manifest: Object, written: dict[str, str]) -> int:
    for labels in manifest["labels_by_step"].values():
        for warning in labels["warnings"]:
            say(warning)
    say("No dataset is written until then.")
    _name_files(written)
    return 0


def _name_files(written: dict[str, str]) -> None:
    for role, path in written.items():
        say(f"{role[0].upper()}{role[1:]}: {path}")
    for path in (path for role, path in written.items() if role.endswith("review")):
        say(f"Fill in its column `known`, and run again with --known {path} added (in a recipe, `learn.known`).")


def _summarise(manifest: Object, written: dict[str, str]) -> int:
    counts, timings = manifest["counts"], manifest["timings"]
    good = counts.get("accepted", counts["completed"])
    speed = (
        f" in {duration(timings['generating_s'])}, {timings['tokens_per_s']:,.0f} tokens/s"
        if timings["tokens_per_s"]
        else ""
    )
    of_all = f" of {counts['rows']:,}" if good != counts["rows"] else ""
    is_recipe, reused = "steps" in manifest["settings"], sum(step["reused"] for step in manifest["steps"])
    for line in funnel_lines(manifest["steps"]) if is_recipe else ():
        say(line)
    work = f": {counted(counts['completion_tokens'], 'token')}{speed}"
    if not counts["completion_tokens"] and (manifest["labels"] or counts["prompt_tokens"]):  # as for vectors
        work = f" in {duration(timings['generating_s'])}"
    say(f"{counted(good, 'row')}{of_all} {'accepted' if 'accepted' in counts else 'completed'}{work}.")
    if reused and not is_recipe:
        say(f"{counted(reused, 'answer')} came from the cache.")
    for line in _remarks(manifest):
        say(line)
    _name_files(written)
    met = counts["shortfall"] == 0 if "target" in counts else counts["failed"] == 0 and good > 0
    return 0 if met and manifest["status"] == "completed" else INCOMPLETE


def _remarks(manifest: Object) -> Iterator[str]:
    counts = manifest["counts"]
    if manifest["status"] != "completed":
        yield f"The batch is {manifest['status'].replace('_', ' ')}, so this is not the whole dataset."
        yield from filter(None, [stop_notice(manifest)])
    limit = "a step's `max_tokens`" if "steps" in manifest["settings"] else "--max-tokens"
    yield from trial_lines(manifest.get("tests_by_step"))
    for step, labels in manifest["labels_by_step"].items():
        if "steps" not in manifest["settings"] or "reason_column" in manifest["settings"]:  # as flags make one
            yield from label_lines(labels)
        elif lines := [f"  {_in_a_recipe(line)}" for line in label_lines(labels)]:
            yield from (f"{step}:", *lines)
    if manifest["rejected"]:
        yield "Left out: " + ", ".join(f"{rows:,} {reason}" for reason, rows in manifest["rejected"].items()) + "."
    if counts["cut_off"]:
        yield f"{counted(counts['cut_off'], 'row')} cut off at the token limit; {limit} raises it."
    if counts["closed_early"]:
        yield f"{counted(counts['closed_early'], 'row')} closed early to fit the token limit; {limit} raises it."
    if counts["chopped"]:
        yield f"{counted(counts['chopped'], 'row')} ran up to a `maxLength` of the schema, and may end mid-word."
    if counts["empty"]:
        yield f"{counted(counts['empty'], 'row')} got an empty answer."
    if "target" not in counts and unmarked_rows(manifest):
        yield "A flawed answer is left out of this output; --keep-cut-off keeps it."
    if thought := counts.get("reasoning_tokens"):
        share = thought / counts["completion_tokens"]
        yield f"Reasoning took {counted(thought, 'token')}, {share:.0%} of all; --thinking limits it or turns it off."
    if unanswered := counts.get("unanswered"):
        yield f"{counted(unanswered, 'row')} ended while reasoning, with no answer; --thinking N leaves room for one."
    if counts["truncated"]:
        yield f"{counted(counts['truncated'], 'prompt')} truncated, as truncate_prompt_tokens asks."
    if skipped := manifest["input"].get("invalid_rows"):
        yield f"{counted(skipped, 'bad line')} skipped."
    if errors := manifest["errors"]:
        code, rows, first, example = (errors[0][name] for name in ("code", "rows", "first", "example"))
        yield f"{counted(counts['failed'], 'row')} failed. The commonest error is {code} ({rows:,}), first at {first}:"
        yield f"  {example}"
    if counts.get("shortfall") and manifest["status"] == "completed":
        causes = manifest["shortfall_causes"] or ["Raise --max-attempts or --temperature, or relax the checks."]
        short = f"{counts['shortfall']:,} short of the target of {counts['target']:,}"
        yield f"Shortfall: {short} after {counted(counts['rows'], 'attempt')}. {' '.join(causes)}"


def _in_a_recipe(line: str) -> str:
    """A step's field is no flag."""
    return line.replace("`dataset.", "`")
