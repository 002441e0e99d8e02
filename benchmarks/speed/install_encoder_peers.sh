#!/bin/sh
# Installs OpenVINO, ONNX Runtime and sentence-transformers into FOLDER. Models are converted at their first use.
#
#   benchmarks/speed/install_encoder_peers.sh FOLDER
set -eu
python3 -m venv "$1/encoder-venv"
"$1/encoder-venv/bin/pip" install torch==2.13.0 sentence-transformers openvino nncf onnx onnxruntime
"$1/encoder-venv/bin/opt_in_out" --opt_out  # telemetry
