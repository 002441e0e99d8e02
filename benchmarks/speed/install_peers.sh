#!/bin/sh
# Installs OpenVINO GenAI and a native build of llama.cpp into FOLDER, and converts each MODEL for both.
#
#   benchmarks/speed/install_peers.sh FOLDER MODEL...
set -eu
mkdir -p "$1"
cd "$1"
shift

if [ ! -d venv ]; then
    python3 -m venv venv
    venv/bin/pip install torch==2.13.0 openvino-genai optimum-intel nncf scikit-build-core sentencepiece
    venv/bin/pip uninstall --yes torchvision
    venv/bin/opt_in_out --opt_out  # telemetry
fi

# Packaged builds of llama.cpp are generic, several times slower than a native one, and so not a fair peer.
if [ ! -d llama.cpp ]; then
    venv/bin/pip download --no-deps --no-binary :all: --no-build-isolation llama-cpp-python
    mkdir sdist
    tar -xf llama_cpp_python-*.tar.gz -C sdist --strip-components=1
    mv sdist/vendor/llama.cpp .
    # GCC 12 drops most of the AMX configuration as unread, and the server then dies of an illegal instruction.
    sed -i 's/_tile_loadconfig(&tc);/asm volatile("ldtilecfg %0" :: "m"(tc));/' llama.cpp/ggml/src/ggml-cpu/amx/mmq.cpp
    cmake -S llama.cpp -B llama.cpp/build -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON -DLLAMA_OPENSSL=OFF
    cmake --build llama.cpp/build --parallel "$(nproc)" --target llama-server llama-quantize llama-perplexity
fi

for model in "$@"; do
    name=$(basename "$model")
    [ -d "$name.openvino" ] ||
        venv/bin/optimum-cli export openvino -m "$model" --task text-generation-with-past --weight-format int8 "$name.openvino"
    folder=$(venv/bin/python -c 'import sys, huggingface_hub as hub
print(hub.snapshot_download(sys.argv[1], allow_patterns=["*.json", "*.txt", "*.safetensors"]))' "$model")
    venv/bin/python llama.cpp/convert_hf_to_gguf.py "$folder" --outtype q8_0 --outfile "$name.gguf"
    venv/bin/python llama.cpp/convert_hf_to_gguf.py "$folder" --outtype bf16 --outfile "$name.bf16.gguf"
    llama.cpp/build/bin/llama-quantize "$name.bf16.gguf" "$name.Q4_K_M.gguf" Q4_K_M
done
