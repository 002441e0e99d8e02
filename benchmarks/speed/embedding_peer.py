"""Embeds texts in 8 bits with OpenVINO or ONNX Runtime. It runs in the venv that install_encoder_peers.sh makes.

Each line of its input is a JSON list of texts. The first is a sample: the model is quantised on it, unless FOLDER has
it already, and the fastest settings for it are kept. The answer names those, and the mean cosine with fp32. Each later
line is answered with the seconds that it took, tokenizing included. Texts are sorted by length, to save padding.

    embedding_peer.py {openvino,onnxruntime} MODEL FOLDER THREADS
"""

import itertools
import json
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

Inputs = dict[str, np.ndarray]
Infer = Callable[[Inputs], np.ndarray]  # gives the last layer's states; several threads call it at once
BATCH_TOKENS = (256, 1024)
CALIBRATION_TEXTS, CHECKED_TEXTS = 64, 16
TRIES = 3  # of each setting, in turns, since the machine's speed drifts


def torch_model(model: str) -> Any:
    import torch
    from transformers import AutoModel

    class States(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.encoder = AutoModel.from_pretrained(model)

        def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> Any:
            return self.encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state

    return States().eval().requires_grad_(False)


def as_tensors(inputs: Inputs) -> dict[str, Any]:
    import torch

    return {name: torch.from_numpy(values) for name, values in inputs.items()}


def convert_for_openvino(model: str, sample: list[Inputs], path: Path) -> None:
    import nncf
    import openvino as ov

    converted = ov.convert_model(torch_model(model), example_input=as_tensors(sample[0]))
    ov.save_model(nncf.quantize(converted, nncf.Dataset(sample), model_type=nncf.ModelType.TRANSFORMER), path)


def convert_for_onnxruntime(model: str, sample: list[Inputs], path: Path) -> None:
    import onnx
    import torch
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    plain, module, names = path.with_suffix(".fp32.onnx"), torch_model(model), [*sample[0], "states"]
    module.encoder.set_attn_implementation("eager")  # the form that the optimiser knows
    axes = {name: {0: "texts", 1: "tokens"} for name in names}
    options = {"input_names": names[:-1], "output_names": names[-1:], "dynamic_axes": axes, "opset_version": 17}
    torch.onnx.export(module, tuple(as_tensors(sample[0]).values()), plain, dynamo=False, **options)
    config = module.encoder.config
    fused = optimize_model(str(plain), "bert", config.num_attention_heads, config.hidden_size)
    print("fused:", {name: count for name, count in fused.get_fused_operator_statistics().items() if count})
    saturates = "vnni" not in Path("/proc/cpuinfo").read_text()  # then its weights need 7 bits, which are as fast
    extra = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantize_dynamic(fused.model, path, per_channel=True, reduce_range=saturates, extra_options=extra)
    plain.unlink()


def start_openvino(path: Path, threads: int, streams: int) -> Infer:
    import openvino as ov

    settings = {"INFERENCE_NUM_THREADS": threads, "NUM_STREAMS": streams, "ENABLE_HYPER_THREADING": True}
    compiled, own = ov.compile_model(path, "CPU", settings), threading.local()

    def infer(inputs: Inputs) -> np.ndarray:
        if not hasattr(own, "request"):
            own.request = compiled.create_infer_request()
        return own.request.infer(inputs, share_inputs=True, share_outputs=True)[0]

    return infer


def start_onnxruntime(path: Path, threads: int, streams: int) -> Infer:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads // streams
    session = onnxruntime.InferenceSession(path, options)
    return lambda inputs: session.run(None, inputs)[0]


PEERS = {
    "openvino": (".xml", convert_for_openvino, start_openvino),
    "onnxruntime": (".onnx", convert_for_onnxruntime, start_onnxruntime),
}


def batches(tokenizer: Tokenizer, texts: list[str], batch_tokens: int) -> list[Inputs]:
    ordered = sorted((encoding.ids for encoding in tokenizer.encode_batch_fast(texts)), key=len, reverse=True)
    padding_id, results = tokenizer.token_to_id("<pad>") or 0, []
    while ordered:
        longest = len(ordered[0])
        batch, ordered = ordered[: (count := max(1, batch_tokens // longest))], ordered[count:]
        ids = np.array([own + [padding_id] * (longest - len(own)) for own in batch])
        results.append({"input_ids": ids, "attention_mask": (ids != padding_id).astype(np.int64)})
    return results


def vectors(infer: Infer, inputs: Inputs) -> np.ndarray:
    sums = (inputs["attention_mask"][:, None].astype(np.float32) @ infer(inputs))[:, 0]
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main() -> None:
    name, model, folder, threads = sys.argv[1], sys.argv[2], Path(sys.argv[3]), int(sys.argv[4])
    suffix, convert, start = PEERS[name]
    tokenizer, sample = Tokenizer.from_pretrained(model), json.loads(input())
    tokenizer.no_padding()
    tokenizer.no_truncation()
    path = folder / f"{Path(model).name}.{name}{suffix}"
    if not path.with_suffix(".npz").exists():
        with redirect_stdout(sys.stderr):
            convert(model, batches(tokenizer, sample[:CALIBRATION_TEXTS], 256), path)
            [checked] = batches(tokenizer, sample[:CHECKED_TEXTS], 2**20)
            exact = vectors(lambda inputs: torch_model(model)(**as_tensors(inputs)).numpy(), checked)
            np.savez(path.with_suffix(".npz"), exact=exact, **checked)

    engines = {streams: (start(path, threads, streams), ThreadPoolExecutor(streams)) for streams in {1, threads}}

    def seconds(texts: list[str], streams: int, batch_tokens: int) -> float:
        (infer, pool), started = engines[streams], time.perf_counter()
        list(pool.map(lambda inputs: vectors(infer, inputs), batches(tokenizer, texts, batch_tokens)))
        return time.perf_counter() - started

    _, best = min((seconds(sample, *own), own) for own in [*itertools.product(engines, BATCH_TOKENS)] * TRIES)
    checked = dict(np.load(path.with_suffix(".npz")))
    cosine = (checked.pop("exact") * vectors(engines[1][0], checked)).sum(axis=1).mean()
    print(f"{best[0]} streams, batches of {best[1]} tokens; mean cosine with fp32 {cosine:.4f}", flush=True)
    for line in sys.stdin:
        print(seconds(json.loads(line), *best), flush=True)


if __name__ == "__main__":
    main()
