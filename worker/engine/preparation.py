"""Turns a task into sequences that are ready to run. This is done on other threads than the engine's."""

import hashlib
import threading
from dataclasses import replace

from promptmill.core.outcomes import RequestError
from promptmill.core.requests import JobRequest
from promptmill.worker.engine.answers.decisions.answer import WeighedAnswer
from promptmill.worker.engine.answers.decisions.spellings import Speller
from promptmill.worker.engine.answers.decisions.weighing import ChoiceDraw, Weighing
from promptmill.worker.engine.answers.reasoning import Reasoning
from promptmill.worker.engine.answers.structured.answer import StructuredAnswer
from promptmill.worker.engine.answers.structured.grammar import GrammarCompiler
from promptmill.worker.engine.answers.text import Answer, require_room
from promptmill.worker.engine.answers.tools.answer import ToolAnswer
from promptmill.worker.engine.answers.tools.rules import rules_for
from promptmill.worker.engine.drafts import Drafter
from promptmill.worker.engine.interface import Task
from promptmill.worker.engine.job import ActiveJob, Sequence
from promptmill.worker.engine.logprobs import Report, describe
from promptmill.worker.engine.memory.states import common_length
from promptmill.worker.engine.prompt import HOW_TO_SHORTEN, Prompt, PromptEncoder
from promptmill.worker.engine.sampler import Sampler, random_stream, temperature_of


class Preparer:
    def __init__(self, encoder: PromptEncoder, draft_tokens: int) -> None:
        self._encoder = encoder
        self._text = encoder.text
        self._draft_tokens = draft_tokens
        self._grammars: GrammarCompiler | None = None  # slow to build, and most services never need it
        self._grammars_lock = threading.Lock()
        self._speller = Speller(self._text.vocabulary)

    def prepare(self, task: Task) -> ActiveJob:
        request, vocabulary = task.request, self._text.vocabulary
        prompts = [self._encoder.encode_to_fit(own, task.today) for own in request.for_each_question()]
        prompt = prompts[0]
        self._encoder.require_known(request.stop_token_ids or [], "stop_token_ids")
        self._encoder.require_known([int(token_id) for token_id in request.logit_bias or {}], "logit_bias")

        client_lacks_text = isinstance(request.prompt, list) or prompt.truncated_tokens
        job = ActiveJob(task, prompt, vocabulary.decode(prompt.token_ids) if client_lacks_text else None)
        if request.prompt_logprobs:
            job.prompt_logprobs = [describe(vocabulary, prompt.token_ids[0], Report(0, []))]
        stem_tokens = _common_tokens(prompts)
        job.usage.prompt_tokens = stem_tokens + sum(len(own.token_ids) - stem_tokens for own in prompts)
        for choice, prompt in enumerate(prompts * request.n):
            answer = self._answer(task, choice, prompt)
            reasoning = self._reasoning(request, prompt, answer)
            if reasoning and reasoning.spare_tokens < 0 and (answer.is_bound or request.thinking_budget):
                if not request.asks_for_reasoning:  # the answer alone fits
                    return self.prepare(replace(task, request=request.model_copy(update={"thinking": "off"})))
                require_room("thinking", answer.max_tokens - reasoning.spare_tokens, answer.max_tokens)
            sampler = Sampler(request, self._text.defaults, task.seed, choice, prompt.token_ids, answer, reasoning)
            drafts = self._draft_tokens > 0 and type(answer) is Answer
            drafter = Drafter(self._draft_tokens) if drafts else None
            job.sequences.append(Sequence(job, choice, prompt.token_ids.copy(), answer, sampler, drafter))
            job.sequences[-1].fork_at, job.sequences[-1].reasoning = stem_tokens, reasoning
        return job

    def _reasoning(self, request: JobRequest, prompt: Prompt, answer: Answer) -> Reasoning | None:
        """Before a bound answer, a model can open its reasoning only if one token does it."""
        may_open = not answer.is_bound or (
            self._text.thinking.start_token_id is not None and request.thinking_budget != 0
        )
        if prompt.reasoning is None or (prompt.reasoning == "optional" and not may_open):
            return None
        return Reasoning(self._text, request, answer, prompt.reasoning == "open")

    def _answer(self, task: Task, choice: int, prompt: Prompt) -> Answer:
        request = task.request
        room = max(1, self._encoder.context_tokens - len(prompt.token_ids))
        max_tokens = min(room, request.max_tokens or max(self._text.defaults.max_tokens or room, request.min_tokens))
        if request.questions or request.choices:
            return self._weighed_answer(task, choice, prompt, max_tokens)
        param = "tools" if request.callable_tools else request.constraint
        if param is None:
            return Answer(self._text, request, max_tokens, opens_text=prompt.is_chat)
        if not self._text.end_token_ids:
            raise RequestError(f"`{param}` needs a model that has an end token.", param=param)
        with self._grammars_lock:
            self._grammars = self._grammars or GrammarCompiler(self._text)
            if request.callable_tools:
                return self._tool_answer(task, choice, prompt, max_tokens, self._grammars)
            grammar = self._grammars.for_request(request, param, max_tokens)
            return StructuredAnswer(self._text, request, max_tokens, grammar)

    def _tool_answer(
        self, task: Task, choice: int, prompt: Prompt, max_tokens: int, grammars: GrammarCompiler
    ) -> ToolAnswer:
        request = task.request
        rules = rules_for(request, self._encoder.tools.format)
        param = None if request.must_call else request.constraint
        reply_grammar = grammars.for_request(request, param, max_tokens) if param else None
        # With the prompt, so that a conversation's turns get different ids from one seed.
        id_seed = hashlib.sha256(f"{task.seed}/{choice}/{prompt.token_ids}".encode()).digest()
        answer = ToolAnswer(self._text, request, max_tokens, rules, grammars.for_calls(rules), reply_grammar, id_seed)
        require_room("tool_choice", answer.needed_tokens, max_tokens)
        return answer

    def _weighed_answer(self, task: Task, choice: int, prompt: Prompt, max_tokens: int) -> WeighedAnswer:
        request = task.request
        opens_turn = prompt.is_chat and not request.continue_final_message
        if request.questions:
            labels, param = request.questions[choice].labels, f"questions[{choice}]"
            weighing = Weighing(self._speller.tree(tuple(labels), opens_turn, param))
        else:
            request.refuse_other_endings()
            labels, param = list(dict.fromkeys(request.choices or ())), "choices"
            tree = self._speller.tree(tuple(labels), opens_turn, param)
            require_room(param, max(map(len, tree.written)), max_tokens)
            temperature = temperature_of(request, self._text.defaults)
            weighing = ChoiceDraw(tree, request, temperature, random_stream(task.seed, choice))
        label_tokens, context_tokens = weighing.tree.longest_tokens, self._encoder.context_tokens
        if len(prompt.token_ids) + label_tokens - 1 > context_tokens:
            raise RequestError(
                f"The prompt has {len(prompt.token_ids)} tokens and the longest label {label_tokens}, and the model's "
                f"context holds {context_tokens}. {HOW_TO_SHORTEN}",
                param=param,
                code="context_length_exceeded",
            )
        return WeighedAnswer(self._text, request, max_tokens, labels, weighing)


def _common_tokens(prompts: list[Prompt]) -> int:
    """How many tokens several questions begin with alike. Each keeps its last, whose logits it needs."""
    if len(prompts) == 1:
        return 0
    first, last = (extreme(prompt.token_ids[:-1] for prompt in prompts) for extreme in (min, max))
    return common_length(first, last)
