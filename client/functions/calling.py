"""Runs a batch's calls in this process, one after another, and hands in their results."""

import json
import sys
import time
from collections import Counter, deque
from contextlib import nullcontext, redirect_stdout

from pydantic import ValidationError

from promptmill.client.connection import Client, Object, batch_path
from promptmill.client.errors import BadInput
from promptmill.client.functions.loading import Function, Functions, adapted, traceback_of
from promptmill.core.validation import printable
from promptmill.files.values import as_json

HOPELESS_CALLS = 20  # a function whose first calls all fail stops the run
_TURN_S = 0.5  # then the results so far are handed in, and progress is shown
_ERROR_CHARS = 1000
_RESULTS_BYTES = 2**20
_SAYS_NO = (ValueError, AssertionError)  # as pydantic's validators do


class Caller:
    def __init__(self, client: Client, batch_id: str, functions: Functions) -> None:
        self._client, self._path, self._functions = client, batch_path(batch_id), functions
        self._adapted: dict[tuple[str, bool], Function] = {}
        self._open: deque[Object] = deque()
        self._calls, self._failures, self._nones = Counter[str](), Counter[str](), Counter[str]()
        self._told: set[tuple[str, bool]] = set()

    def take_turn(self) -> None:
        """Waits a little if there is no call. If a function is hopeless, cancels the batch and raises BadInput."""
        self._open = self._open or deque(self._client.get(f"{self._path}/calls", wait=_TURN_S)["data"])
        results: dict[str, Object] = {}
        deadline, size_bytes, hopeless = time.monotonic() + _TURN_S, 0, None
        try:
            while self._open and not hopeless and time.monotonic() < deadline and size_bytes < _RESULTS_BYTES:
                call = self._open.popleft()
                result = results[call["id"]] = self._result(name := call["function"], call)
                size_bytes += len(json.dumps(result))
                self._calls[name] += 1
                self._failures[name] += "error" in result
                hopeless = result["error"] if self._calls[name] == self._failures[name] == HOPELESS_CALLS else None
        finally:
            self._hand_in(results)
        if hopeless:
            self._client.give_up(self._path)
            raise BadInput(
                f"The run has stopped, since a function's first {HOPELESS_CALLS} calls all failed. {hopeless}\n"
                "Mend it, or catch the exception in it, and run again. The model's answers so far are kept."
            )

    def _result(self, name: str, call: Object) -> Object:
        is_check = call["is_check"]
        if name not in self._functions.by_name:  # a service never chooses what runs here
            raise BadInput(f"The service asks for the function `{printable(name)}`, which the recipe does not name.")
        if (name, is_check) not in self._adapted:
            self._adapted[name, is_check] = adapted(self._functions.by_name[name], is_check)
        try:
            # Standard output may be the dataset.
            with redirect_stdout(sys.stderr) if self._functions.files else nullcontext():
                value = self._adapted[name, is_check](*call["arguments"])
            if is_check:
                self._tell_of_none(name, value)
                return {"value": bool(value)}
        except (Exception, SystemExit) as error:
            says_no = is_check and isinstance(error, _SAYS_NO)
            self._tell_first(name, error, says_no)
            return {"value": False} if says_no else _failure(f"`{name}` raised {type(error).__name__}: {error}")
        try:
            json.dumps(value := as_json(value))
        except (TypeError, ValueError, RecursionError) as error:
            return _failure(f"`{name}` returned what JSON cannot hold: {error}")
        return {"value": value}

    def _tell_first(self, name: str, error: BaseException, says_no: bool) -> None:
        if (name, says_no) not in self._told:
            self._told.add((name, says_no))
            cause = str(error) if isinstance(error, ValidationError) else traceback_of(error)
            self._client.reporter.note(
                f"`{name}` {'refused an answer' if says_no else 'raised an exception'}. The first time:\n{cause}"
            )

    def _tell_of_none(self, name: str, value: object) -> None:
        self._nones[name] += value is None
        if self._nones[name] == self._calls[name] + 1 == HOPELESS_CALLS:
            self._client.reporter.note(f"`{name}` has only returned None, which fails an answer. True accepts it.")

    def _hand_in(self, results: dict[str, Object]) -> None:
        """A value that the service refuses, as for its size, fails its own row alone."""
        try:
            if results:
                self._client.post(f"{self._path}/calls", {"results": results})
        except BadInput as error:
            if len(results) > 1:
                for key, result in results.items():
                    self._hand_in({key: result})
            else:
                refused = _failure(f"What a function returned cannot be stored. {error}")
                self._client.post(f"{self._path}/calls", {"results": dict.fromkeys(results, refused)})


def _failure(message: str) -> Object:
    return {"error": printable(" ".join(message.split()))[:_ERROR_CHARS]}
