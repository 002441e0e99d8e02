"""Other families against a Llama of their size, through the whole service. Settings come from PROMPTMILL_* variables.

python -m benchmarks.speed.families [--rows N] [dataset] [single] [hybrid]
"""

from dataclasses import replace
from pathlib import Path

import click
import psutil

from benchmarks.service.common import conclude
from promptmill.cli.bench.drive import fresh_service, run_workload
from promptmill.cli.bench.workloads import WORKLOADS, Workload
from promptmill.core.settings import Settings

LLAMA = "HuggingFaceTB/SmolLM2-360M-Instruct"
GRANITE, GRANITE_MOE = "ibm-granite/granite-4.0-350m", "ibm-granite/granite-3.1-1b-a400m-instruct"
SHARED_SIZES = {"vocab_size": 248320, "hidden_size": 1024, "num_hidden_layers": 24, "tie_word_embeddings": True}
RANDOM_MODELS = {  # Qwen3.5-0.8B's sizes, and a Llama with as many weights
    "qwen3_5_text": {
        "intermediate_size": 3584,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "linear_num_value_heads": 16,
    },
    "llama": {"intermediate_size": 5728, "num_attention_heads": 16, "num_key_value_heads": 8},
}


def measure(settings: Settings, workload: Workload) -> tuple[float, float]:
    """Tokens a second, and the peak of the worker's resident memory in GB, the mapped weights included."""
    with fresh_service(settings) as client:
        tokens_per_s = run_workload(client, settings.model, workload).tokens_per_s
        status = Path(f"/proc/{client.get('/v1/workers')['data'][0]['pid']}/status").read_text()
        service_gb = sum(process.memory_full_info().pss for process in psutil.Process().children(recursive=True)) / 1e9
    peak_gb = int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e9
    print(f"{settings.model}: {tokens_per_s:.0f} tokens/s; worker's peak {peak_gb:.2f} GB, service {service_gb:.2f} GB")
    return tokens_per_s, max(peak_gb, service_gb)


def random_model(folder: Path, model_type: str) -> str:
    """It is written once, and kept."""
    if not (folder / "config.json").exists():
        import torch
        import transformers
        from safetensors.torch import save_file

        config = transformers.AutoConfig.for_model(model_type, **SHARED_SIZES, **RANDOM_MODELS[model_type])
        with torch.device("meta"):
            shapes = {
                name: p.shape for name, p in transformers.AutoModelForCausalLM.from_config(config).named_parameters()
            }
        print(f"{model_type}: {sum(shape.numel() for shape in shapes.values()):,} weights")
        noise = (torch.randn(1_000_003, generator=torch.Generator().manual_seed(0)) / 32).bfloat16()
        tensors = {
            name: noise.repeat(shape.numel() // len(noise) + 1)[: shape.numel()].view(shape)
            for name, shape in shapes.items()
        }
        folder.mkdir(parents=True, exist_ok=True)
        save_file({name: tensor.clone() for name, tensor in tensors.items()}, folder / "model.safetensors")
        config.save_pretrained(folder)
    return str(folder)


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(["dataset", "single", "hybrid"]))
@click.option("--rows", type=int, default=WORKLOADS["dataset"].rows, show_default=True, help="Of `dataset`.")
def main(parts: tuple[str, ...], rows: int) -> None:
    settings, dataset, targets = Settings(), replace(WORKLOADS["dataset"], rows=rows), {}
    if "dataset" in parts or not parts:
        (llama, _), (dense, _), (moe, moe_gb) = (
            measure(settings.replace(model=m), dataset) for m in (LLAMA, GRANITE, GRANITE_MOE)
        )
        targets[f"dataset: Granite at {dense / llama:.0%} of the Llama's speed, and at least 80%"] = (
            dense >= 0.8 * llama
        )
        targets[f"dataset: its experts at {moe / llama:.0%}, and at least 60%"] = moe >= 0.6 * llama
        targets[f"dataset: its experts in {moe_gb:.2f} GB, and at most 2.5"] = moe_gb <= 2.5
    if "single" in parts or not parts:
        (llama, _), (moe, _) = (measure(settings.replace(model=m), WORKLOADS["single"]) for m in (LLAMA, GRANITE_MOE))
        targets[f"single: Granite's experts at {moe / llama:.0%}, and at least 70%"] = moe >= 0.7 * llama
    if "hybrid" in parts or not parts:
        folders = [random_model(settings.cache_dir.expanduser() / "random" / name, name) for name in RANDOM_MODELS]
        for name, workload in {"dataset": dataset, "single": replace(WORKLOADS["single"], rows=1)}.items():
            (hybrid, _), (llama, _) = (measure(settings.replace(model=m, tokenizer=LLAMA), workload) for m in folders)
            print(f"{name}: the hybrid at {hybrid / llama:.0%} of the Llama's speed")
    conclude(targets)


if __name__ == "__main__":
    main()
