"""Turns a task into sequences that are ready to run. This is done on other threads than the engine's."""

import threading

from promptmill.jobs.core.outcomes import RequestError
from promptmill.jobs.core.requests import JobRequest
from promptmill.worker.engine.answers.structured.answer import StructuredAnswer
from promptmill.worker.engine.answers.structured.grammar import GrammarCompiler
from promptmill.worker.engine.answers.text import Answer
from promptmill.worker.engine.drafts import Drafter
from promptmill.worker.engine.interface import Task
from promptmill.worker.engine.job import ActiveJob, Sequence
from promptmill.worker.engine.logprobs import Report, describe
from promptmill.worker.engine.prompt import Prompt, PromptEncoder
from promptmill.worker.engine.sampler import Sampler


class Preparer:
    def __init__(self, encoder: PromptEncoder, draft_tokens: int) -> None:
        self._encoder = encoder
        self._text = encoder.text
        self._draft_tokens = draft_tokens
        self._grammars: GrammarCompiler | None = None  # slow to build, and most services never need it
        self._grammars_lock = threading.Lock()

    def prepare(self, task: Task) -> ActiveJob:
        request, vocabulary = task.request, self._text.vocabulary
        prompt = self._encoder.encode_to_fit(request, task.created_at)
        self._encoder.require_known(request.stop_token_ids or [], "stop_token_ids")
        self._encoder.require_known([int(token_id) for token_id in request.logit_bias or {}], "logit_bias")

        client_lacks_text = isinstance(request.prompt, list) or prompt.truncated_tokens
        job = ActiveJob(task, prompt, vocabulary.decode(prompt.token_ids) if client_lacks_text else None)
        if request.prompt_logprobs:
            job.prompt_logprobs = [describe(vocabulary, prompt.token_ids[0], Report(0, []))]
        for choice in range(request.n):
            answer = self._answer(request, prompt)
            sampler = Sampler(request, self._text.defaults, task.seed, choice, prompt.token_ids, answer)
            drafts = self._draft_tokens > 0 and not isinstance(answer, StructuredAnswer)
            drafter = Drafter(self._draft_tokens) if drafts else None
            job.sequences.append(Sequence(job, choice, answer, sampler, drafter))
        return job

    def _answer(self, request: JobRequest, prompt: Prompt) -> Answer:
        room = max(1, self._encoder.context_tokens - len(prompt.token_ids))
        max_tokens = min(room, request.max_tokens or max(self._text.defaults.max_tokens or room, request.min_tokens))
        param = request.constraint
        if param is None:
            return Answer(self._text, request, max_tokens, opens_text=prompt.is_chat)
        if not self._text.end_token_ids:
            raise RequestError(f"`{param}` needs a model that has an end token.", param=param)
        with self._grammars_lock:
            self._grammars = self._grammars or GrammarCompiler(self._text)
            grammar = self._grammars.for_request(request, param, max_tokens)
            return StructuredAnswer(self._text, request, max_tokens, grammar)
