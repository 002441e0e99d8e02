"""What a pipeline accepts and refuses, where it listens, and how it notices trouble."""

import random
import threading
from contextlib import closing

import numpy as np
import psutil
import pytest
from click.testing import CliRunner
from safetensors.numpy import load_file, save_file
from torch.distributed import HashStore

from promptmill.cli.main import main
from promptmill.core.errors import SetupError
from promptmill.models.errors import ModelError
from promptmill.models.ops.choice import native_kernels
from promptmill.models.ops.interface import Placement
from promptmill.worker.engine.loading import open_model
from promptmill.worker.engine.sampling import SamplingPlan
from promptmill.worker.stages import meeting, ring
from promptmill.worker.stages.address import Address, free_loopback_address, listen, parse_address
from promptmill.worker.stages.errors import PipelineBroken
from promptmill.worker.stages.head import load_head
from promptmill.worker.stages.layers import balanced_parts
from promptmill.worker.stages.member import load_member, require_fit
from promptmill.worker.stages.messages import StepMessage, decode_step, encode_step, pack_plan
from promptmill.worker.stages.stage import Stage
from tests.harness.waiting import DEADLINE_S, wait_until
from tests.models.running import FIXTURES, copy_of
from tests.tiny_models import write_tiny_llama
from tests.worker.engine.driving import answer, engine_for
from tests.worker.stages.threads import in_thread, pipeline, settings_for, start_stage


def refusal(model, layers, /, **on_stages):
    """The head and every stage must end with the same line."""
    address, settings = free_loopback_address(), settings_for(model, stages=len(layers))
    stages = [start_stage(address, settings.replace(**on_stages), part) for part in layers[1:]]
    with pytest.raises(ModelError) as caught:
        load_head(settings, layers[0], address)
    assert {str(stage.exception(DEADLINE_S)) for stage in stages} == {str(caught.value)}
    return str(caught.value)


@pytest.mark.parametrize(
    ("layers", "fault"),
    [
        (("0-1", "3-4"), "gap at layer 2 of 5: they have layers 0-1, layers 3-4"),
        (("0-1", "2-3"), "gap at layer 4 of 5"),
        (("0-2", "2-4"), "overlap from layer 2"),
        (("0", "1-4", "1-4"), "overlap from layer 1"),
    ],
)
def test_layers_must_be_held_exactly_once(deep_model, layers, fault):
    assert fault in refusal(deep_model, layers)


def test_commits_and_precisions_must_agree(tiny_model, tmp_path):
    assert "has int8, but the stage with layer 1" in refusal(tiny_model, ("0", "1"), precision="bf16")
    other = str(write_tiny_llama(tmp_path, seed=1))
    assert "differ in commit" in refusal(tiny_model, ("0", "1"), model=other)


def test_a_stage_of_another_arithmetic_is_refused(tiny_model):
    settings = settings_for(tiny_model)
    head, stage = (load_member(open_model(settings)[0], layer, settings, is_head=layer == "0") for layer in "01")
    require_fit([head.member, stage.member], head.model)
    with pytest.raises(ModelError, match="differ in arithmetic_revision"):
        require_fit([head.member, stage.member.model_copy(update={"arithmetic_revision": 1})], head.model)


def test_a_tensor_that_no_stage_uses_is_refused(tiny_model, tmp_path):
    weights = copy_of(tiny_model, tmp_path) / "model.safetensors"
    save_file(load_file(weights) | {"model.layers.1.extra": np.ones(2, np.float32)}, weights)
    assert refusal(weights.parent, ("0", "1")).endswith("does not use: model.layers.1.extra.")


@pytest.mark.parametrize(
    ("layers", "fault"),
    [("3-9", "has layers 0-4"), ("2/6", "too few for 6"), ("0-2", "belongs to the head"), ("1/2", "to the head")]
    + [(text, "takes a range") for text in ("", "4-2", "3/2", "0/2", "-1", "1,2", "two")],
)
def test_a_stage_refuses_layers_that_it_cannot_hold(deep_model, layers, fault):
    with pytest.raises((SetupError, ModelError), match=fault):
        Stage(settings_for(deep_model), layers)


def test_a_recurrent_model_cannot_be_split():
    with pytest.raises(ModelError, match="cannot be split"):
        load_head(settings_for(FIXTURES / "recursive-compressor", stages=2), None, free_loopback_address())


def test_a_worker_does_not_ignore_the_flags_of_a_head():
    assert "only with --stages" in CliRunner().invoke(main, ["worker", "--layers", "0-3"]).output


def test_addresses():
    assert parse_address("[::1]:70") == Address("::1", 70)
    assert parse_address("head.internal") == Address("head.internal", Address().port)
    for text in ("", ":70", "a:b", "a:0", "a:70000", "tcp://a:70", "a..b", "[::1"):
        with pytest.raises(SetupError, match="takes HOST"):
            parse_address(text)
    with pytest.raises(SetupError, match="as the stages see it"):
        listen(Address("0.0.0.0"))
    with listen(taken := free_loopback_address()), pytest.raises(SetupError, match="already in use"):
        listen(taken)


@pytest.mark.parametrize("output_cost", [0, 0.4, 7.1, 500])
def test_balanced_parts_hold_each_layer_once(output_cost):
    for count in range(1, 40):
        for size in range(1, count + 1):
            parts = balanced_parts(count, output_cost, size)
            assert [layer for part in parts for layer in part] == list(range(count))
            assert len(parts) == size and all(parts)
            costs = [*map(len, parts[:-1]), len(parts[-1]) + output_cost]
            assert max(costs) - min(costs) <= 2 or len(parts[-1]) == 1


def test_a_stage_holds_only_its_own_weights_and_pages(deep_model):
    whole, middle = engine_for(deep_model)._runner.ops, Stage(settings_for(deep_model), "2")._ops
    assert middle.page_bytes * 5 == whole.page_bytes
    assert sum(array.nbytes for array in middle.resident) * 5 < sum(array.nbytes for array in whole.resident)


def test_everything_listens_on_loopback(deep_model):
    def listening():
        return {socket.laddr for socket in psutil.Process().net_connections() if socket.status == psutil.CONN_LISTEN}

    before = listening()
    with pipeline(deep_model):
        assert [address.ip for address in listening() - before] == ["127.0.0.1"] * 3  # the store, and gloo twice


@pytest.mark.skipif(len(native_kernels()) < 2, reason="needs two kernels")
def test_the_head_reports_for_its_stages(deep_model):
    with pipeline(deep_model, on_stages={"kernel": "plain", "kv_memory": "32KiB"}) as engine:
        assert engine.info.kernel == f"{native_kernels()[0]}+plain"
        assert engine.info.context_tokens == 112
    for words in ("The plain C++ kernels", "capped at 112"):
        assert any(words in notice for notice in engine.info.notices)


def test_a_stage_that_left_while_it_waited_is_not_counted_and_one_too_many_is_refused(deep_model, monkeypatch):
    address, settings = free_loopback_address(), settings_for(deep_model, stages=3)
    head, answered = in_thread(load_head, settings, "0", address), threading.Event()
    answers_key = meeting._answers_key

    def note_second_call(call):
        if call > 1:
            answered.set()
        return answers_key(call)

    def leave_after_answering():
        if answered.is_set():
            raise OSError

    monkeypatch.setattr(meeting, "_answers_key", note_second_call)
    monkeypatch.setattr(meeting, "_SURPLUS_S", 0.1)
    assert isinstance(start_stage(address, settings, "1-2", leave_after_answering).exception(DEADLINE_S), OSError)
    for layers in ("3-4", "1-2"):
        start_stage(address, settings, layers)
    with closing(head.result(DEADLINE_S)) as engine:
        assert "has all of its stages" in str(start_stage(address, settings, "1-2").exception(DEADLINE_S))
        assert len(answer(engine, prompt="a", max_tokens=3, ignore_eos=True).token_ids) == 3


def test_an_idle_head_and_the_other_stages_notice_a_stage_go(deep_model):
    address, settings, leave = free_loopback_address(), settings_for(deep_model, stages=3), threading.Event()

    def fail_on_cue():
        if leave.is_set():
            raise MemoryError

    start_stage(address, settings, "2/3", fail_on_cue)
    joined = threading.Event()
    last = start_stage(address, settings, "3/3", on_joined=joined.set)
    with closing(load_head(settings, None, address)) as engine:
        assert joined.wait(DEADLINE_S)
        leave.set()
        assert last.result(DEADLINE_S) is None
        with pytest.raises(PipelineBroken, match="was lost"):
            wait_until(engine.idle)


def test_a_stage_that_is_stuck_in_a_step_breaks_the_pipeline(deep_model):
    address, settings = free_loopback_address(), settings_for(deep_model, stages=2, stall_timeout_s=0.3)
    stage, unstuck = Stage(settings, "2/2"), threading.Event()
    in_thread(stage.serve, address, lambda: unstuck.wait(DEADLINE_S), lambda: None)
    with closing(load_head(settings, None, address)) as engine, pytest.raises(PipelineBroken, match=r"over 0\.3 s"):
        answer(engine, prompt="a")
    unstuck.set()


@pytest.mark.parametrize(
    "fault", [{"positions": [64]}, {"positions": [32]}, {"pages": [0, 4]}, {"tables": [-1]}, {"copies": [[0, 0, 4]]}]
)
def test_a_step_that_points_outside_the_stage_is_not_run(fault):
    def decoded(**changes):
        indices = {"positions": [31], "tables": [0], "pages": [0, 3], "copies": [[0, 0, 3]]} | changes
        placement = Placement(**{name: np.array(values, np.int32) for name, values in indices.items()})
        step = StepMessage(np.ones((1, 8), np.float32), placement, np.zeros(0, np.int32), pack_plan(SamplingPlan()))
        return decode_step(encode_step(step), context_tokens=64, pages=4)

    assert decoded().placement.pages.tolist() == [0, 3]
    with pytest.raises(PipelineBroken, match="outside"):
        decoded(**fault)


def test_messages_of_any_size_arrive_whole_and_in_order():
    store, frame = HashStore(), ring._FRAME_BYTES
    forming = [in_thread(ring.Ring, store, "127.0.0.1", rank, ["first", "second"]) for rank in range(2)]
    messages = [random.Random(size).randbytes(size) for size in (1, frame - 1, frame, frame + 1, 12 * frame, 5)]
    with closing(forming[0].result(DEADLINE_S)) as first, closing(forming[1].result(DEADLINE_S)) as second:
        for message in messages:
            first.send(message)
        assert [second.receive(DEADLINE_S) == message for message in messages] == [True] * len(messages)
