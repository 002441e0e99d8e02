"""Kernels on x86 CPUs that this machine is not. `make check-arm` does ARM's."""

import platform
import shutil
import subprocess
import sys

import pytest

from tests.harness.paths import ROOT

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs an x86-64 host with qemu-user"
)


@pytest.mark.parametrize(("cpu", "kernel"), [("Haswell", "avx2"), ("SandyBridge", "plain")])
def test_an_older_x86_cpu_gets_a_kernel_that_it_can_run(tiny_model, cpu, kernel):
    script = (
        "import sys; from tests.worker.engine.driving import *\n"
        "engine = engine_for(sys.argv[1])\n"
        "print(engine.info.kernel, len(answer(engine, prompt='hello', max_tokens=3, ignore_eos=True).token_ids))"
    )
    command = ["qemu-x86_64", "-cpu", cpu, sys.executable, "-c", script, tiny_model]
    assert subprocess.check_output(command, cwd=ROOT, text=True).split() == [kernel, "3"]
