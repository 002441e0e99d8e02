"""Every kernel gives the stored bits, on every machine. `make check-arm` does the same for ARM's."""

import functools
import json
import os
import subprocess
import sys

import numpy as np
import pytest

from promptmill.models.architectures import registry
from promptmill.models.encoders import encoder
from promptmill.models.ops.choice import native_kernels
from tests.harness.paths import ROOT
from tests.models.digests.computing import cases_in, differences, stored_digests
from tests.models.digests.writing import write_models


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return write_models(tmp_path_factory.mktemp("digests"))


def test_every_built_in_family_has_digests(models):
    types = {json.loads(path.read_text()).get("model_type") for path in models.glob("*/config.json")}
    assert types >= {*registry._BY_MODEL_TYPE, *encoder._BY_MODEL_TYPE}
    assert list(cases_in(models)) == list(stored_digests())


@pytest.mark.parametrize("kernel", native_kernels())
def test_a_kernel_gives_the_stored_digests(models, kernel, monkeypatch):
    monkeypatch.setattr(registry, "entry_points", functools.cache(registry.entry_points))  # half of a load's time
    faults = differences(cases_in(models), kernel)
    assert not faults, "If other bits are meant, run: python -m tests.models.digests store\n" + "\n".join(faults)


def test_so_it_does_where_the_libraries_take_this_cpu_for_an_old_one(models):
    variables = {
        "ATEN_CPU_CAPABILITY": "default",
        "NPY_DISABLE_CPU_FEATURES": " ".join(np.show_config("dicts")["SIMD Extensions"].get("found", [])),
        "OPENBLAS_CORETYPE": "Nehalem",
        "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX2,-FMA,-AVX512F",
    }
    command = [sys.executable, "-m", "tests.models.digests", "check", models, native_kernels()[0]]
    subprocess.run(command, cwd=ROOT, env=os.environ | variables, check=True)
