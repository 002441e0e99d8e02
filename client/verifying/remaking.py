"""Makes a dataset's rows again, on a service that has no cache but its own."""

import json
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path

from promptmill.client.connection import Client, batch_path
from promptmill.client.following import error_lines, follow
from promptmill.client.inputs.rows import Input
from promptmill.client.outputs import Output, save
from promptmill.client.recipes import RecipeInput
from promptmill.client.submission import submit_input
from promptmill.client.verifying.claims import CannotCheck, Claims
from promptmill.client.verifying.rows import Form, Rows
from promptmill.pipeline.lineages import round_of, with_siblings
from promptmill.pipeline.rows import Cells
from promptmill.pipeline.spec import Recipe
from promptmill.pipeline.spot_check import OUTLINED, SpotCheck
from promptmill.pipeline.steps.asking import Asking
from promptmill.pipeline.steps.choosing import Pick
from promptmill.pipeline.steps.decide import Decide
from promptmill.pipeline.steps.distinct import Distinct
from promptmill.pipeline.steps.sample import Sample
from promptmill.pipeline.survey import file_sha256

Made = dict[tuple[str, str], list[Cells]]  # by split and lineage


class Remaker(ABC):
    leaves_rows_out = False  # by comparing them with others, which a sample cannot repeat
    has_lone_rows = True  # a row that is made alone is sure to be what it was among the others

    def __init__(self, client: Client, checked: Input, model: str, claims: Claims, form: Form, folder: Path) -> None:
        self._client, self._checked, self._model, self._claims, self._form = client, checked, model, claims, form
        self._folder, self._numbers = folder, count()

    def whole(self) -> tuple[Output, Claims]:
        return self._saved(self._run(self._checked))

    @property
    @abstractmethod
    def why_all(self) -> str | None:
        """Why it cannot make only some rows."""

    @abstractmethod
    def lineages(self, split: str, rows: Rows) -> Counter[str]:
        """How many of the file's rows each is said to have."""

    @abstractmethod
    def outline(self) -> Iterator[tuple[str, Cells]]:
        """Every lineage in order, with the cells that no model has a part in."""

    @abstractmethod
    def some(self, lineages: Collection[str]) -> Made: ...

    def samples(self, lineages: Collection[str]) -> list[Collection[str]]:
        """What to make for them, and what to try next if a row differs."""
        return [lineages]

    def _run(self, checked: Input) -> str:
        batch = follow(self._client, submit_input(self._client, checked, self._model), functions=checked.functions)
        if batch["status"] != "completed":
            raise CannotCheck(" ".join(["The rows could not be made again.", *error_lines(batch)]))
        return str(batch["id"])

    def _saved(self, batch_id: str) -> tuple[Output, Claims]:
        is_packed = self._claims.outputs[0].name.lower().endswith(".gz")
        output = self._claims.output_at(self._new_path().with_suffix(".gz" * is_packed))
        manifest = self._client.get(f"{batch_path(batch_id)}/manifest", **output.flaws_query)
        save(self._client, manifest, output)
        return output, Claims.model_validate(manifest)

    def _new_path(self) -> Path:
        return self._folder / f"rows{next(self._numbers)}"


class RecipeRemaker(Remaker):
    _checked: RecipeInput

    def __init__(self, client: Client, checked: Input, model: str, claims: Claims, form: Form, folder: Path) -> None:
        recipe = self._recipe = checked.as_recipe()
        super().__init__(client, checked, recipe.model or model, claims, form, folder)
        self._claimed = {split: Counter(claims.lineages_of(split)) for split in claims.lineages}
        self._rounds = 1 + max((round_of(own) for file in self._claimed.values() for own in file), default=0)
        steps = [named.step for named in recipe.running_steps]
        self._steps = steps[next((at for at, step in enumerate(steps) if step.has_cells), len(steps)) :]
        compares = any(isinstance(one, Distinct | Pick) or getattr(one, "near_duplicates", None) for one in self._steps)
        counts_equals = any(isinstance(step, Asking | Sample) for step in self._steps[1:])
        self.leaves_rows_out = bool(compares or recipe.target or recipe.spot_check)
        self.has_lone_rows = not (compares or counts_equals or recipe.balance)

    @property
    def why_all(self) -> str | None:
        if not self._steps:
            return "no step asks a model"
        if any(isinstance(step, Decide) and (step.calibrate or step.learn) for step in self._steps):
            return "its labels are fitted to all rows"
        if self._recipe.dry_run or not self._claimed:
            return "the manifest does not trace its rows to single rows of the input"
        return None

    def lineages(self, split: str, rows: Rows) -> Counter[str]:
        return self._claimed.get(split, Counter())

    def outline(self) -> Iterator[tuple[str, Cells]]:
        output, is_chat = self._recipe.output, self._claims.output_at(Path()).chat
        has_turns = is_chat and self._recipe.leading_step and not (output and output.messages)
        batch_id = self._spot_check(lineages=[], outline="messages" if has_turns else "cells")
        return ((own, {} if is_chat and not has_turns else cells) for own, cells in self._outlined(batch_id))

    def samples(self, lineages: Collection[str]) -> list[Collection[str]]:
        wider = set(map(with_siblings, lineages))
        if any(isinstance(step, Pick) for step in self._steps):  # alone, any row is the best
            return [wider]
        return [lineages] if self.has_lone_rows or wider == set(lineages) else [lineages, wider]

    def some(self, lineages: Collection[str]) -> Made:
        made, batch_id = defaultdict[tuple[str, str], list[Cells]](list), self._spot_check(lineages=sorted(lineages))
        if self._recipe.spot_check:
            outlined = list(self._outlined(batch_id))
            for (own, _), row in zip(outlined, self._form.as_if_written(row for _, row in outlined), strict=False):
                for split in self._claimed:
                    made[split, own].append(row)
            return made
        output, claims = self._saved(batch_id)
        for split, path in claims.files(output.path or Path()).items():
            for own, row in zip(claims.lineages_of(split), self._form.read(path), strict=False):
                made[split, own].append(row)
        return made

    def _spot_check(self, **fields: object) -> str:
        steps = self._recipe.spot_check.steps if self._recipe.spot_check else None
        check = SpotCheck.model_validate(fields | {"rounds": self._rounds, "steps": steps})
        recipe: Recipe = self._recipe.model_copy(update={"spot_check": check, "reason_column": None})
        return self._run(replace(self._checked, recipe=recipe))

    def _outlined(self, batch_id: str) -> Iterator[tuple[str, Cells]]:
        with self._new_path().open("w+b") as file:
            self._client.download(f"{batch_path(batch_id)}/export", file, rows="rejected")
            file.seek(0)
            for line in file:
                _, (_, reason), (_, lineage), *cells = json.loads(line).items()
                if reason == OUTLINED:
                    yield lineage, dict(cells)


class OpenAIRemaker(Remaker):
    """A line's `custom_id` serves as its lineage."""

    @property
    def why_all(self) -> str | None:
        return "its conversations do not name their lines" if self._claims.output_at(Path()).chat else None

    def lineages(self, split: str, rows: Rows) -> Counter[str]:
        """In a table, each choice has a row."""
        ids = [lineage for lineage, _ in self.outline()]
        found = Counter(self._lineage_of(row) for row in rows)
        as_written = map(self._lineage_of, self._form.as_if_written({"custom_id": own} for own in ids))
        fewest, most = not self._claims.output_at(Path()).drop_cut_off, 1 if self._form.has_replies else len(rows)
        return Counter({own: max(fewest, min(found[key], most)) for own, key in zip(ids, as_written, strict=True)})

    def outline(self) -> Iterator[tuple[str, Cells]]:
        return ((line["custom_id"], {"custom_id": line["custom_id"]}) for line in self._lines())

    def some(self, lineages: Collection[str]) -> Made:
        """A seed comes from the line's position. So the others stay, and fail at once for lack of a body."""
        with (path := self._new_path()).open("w") as file:
            lines = (line if line["custom_id"] in lineages else line | {"body": {}} for line in self._lines())
            file.writelines(f"{json.dumps(line)}\n" for line in lines)
        summary = replace(self._checked.summary, sha256=file_sha256(path))
        output, _ = self._saved(self._run(replace(self._checked, path=path, summary=summary)))
        as_written = map(self._lineage_of, self._form.as_if_written({"custom_id": own} for own in lineages))
        chosen, made = dict(zip(as_written, lineages, strict=True)), defaultdict[tuple[str, str], list[Cells]](list)
        for row in self._form.read(output.path or Path()):
            if (key := self._lineage_of(row)) in chosen:
                made["", chosen[key]].append(row)
        return made

    def _lines(self) -> Iterator[Cells]:
        with self._checked.path.open("rb") as lines:
            yield from (json.loads(line) for line in lines if line.strip())

    def _lineage_of(self, row: Cells) -> str:
        return json.dumps(row.get("custom_id"))
