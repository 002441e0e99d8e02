# Builds one wheel for x86-64 and one for ARM. This workflow has passed actionlint, but it has never been run.
name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {cpu: x86_64, runner: ubuntu-24.04}
          - {cpu: aarch64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    # A wheel needs the glibc that it was built on, and this is as old as torch's own wheels go.
    container: quay.io/pypa/manylinux_2_28_${{ matrix.cpu }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: make wheel PYTHON=python3.11
      - name: Load the kernels in each Python
        run: |
          for python in python3.11 python3.12 python3.13 python3.14; do
            "$python" -m venv "build/$python"
            "build/$python/bin/pip" install --no-deps dist/*.whl nanobind-backend
            "build/$python/bin/python" -c 'from promptmill.models._kernels import supported; assert supported() != ["plain"]'
          done
      - uses: actions/upload-artifact@v6
        with:
          name: wheel-${{ matrix.cpu }}
          path: dist/*.whl
          if-no-files-found: error
