"""Runs llama.cpp's converter on tiny models, in its own Python. It refuses their tokenizer, unless told what that is.

convert_tiny.py LLAMA_CPP FOLDER...
"""

import runpy
import sys

llama_cpp, *folders = sys.argv[1:]
sys.path[:1] = [llama_cpp, f"{llama_cpp}/gguf-py"]
from conversion import base, gemma, phi  # noqa: E402

base.TextModel.get_vocab_base_pre = lambda *_: "gpt-2"
gemma.Gemma4Model.set_vocab = phi.Phi3MiniModel.set_vocab = base.TextModel._set_vocab_gpt2
for folder in folders:
    fusing = ["--fuse-qkv", "--fuse-gate-up-exps"] if folder.endswith("fused") else []
    drafting = ["--no-mtp"] if "qwen3.5" in folder else []
    sys.argv[1:] = [folder, "--outtype", "f32", "--outfile", f"{folder}.gguf", *fusing, *drafting]
    try:
        runpy.run_path(f"{llama_cpp}/convert_hf_to_gguf.py", run_name="__main__")
    except Exception as error:  # that model's test will fail, and not all
        print(f"{folder}: {error!r}")
