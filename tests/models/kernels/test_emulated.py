"""Kernels on CPUs that this machine is not. check.cpp compares each with reference.h and with the plain kernel."""

import json
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.paths import ROOT

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64" or not all(map(shutil.which, ["cmake", "qemu-aarch64", "aarch64-linux-gnu-g++"])),
    reason="needs an x86-64 host with cmake, qemu-user and g++-aarch64-linux-gnu",
)


@pytest.fixture(scope="module")
def arm_check(tmp_path_factory):
    build = tmp_path_factory.mktemp("arm")
    target = [
        "-DCMAKE_SYSTEM_NAME=Linux",
        "-DCMAKE_SYSTEM_PROCESSOR=aarch64",
        "-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++",
    ]
    subprocess.run(["cmake", "-S", Path(__file__).parent, "-B", build, *target], check=True)
    subprocess.run(["cmake", "--build", build, "--parallel", "2"], check=True)
    return build / "check"


@pytest.mark.timeout(900)  # the first one also waits for the compiler
@pytest.mark.parametrize(
    ("cpu", "kernel"),
    [("max", "neon_i8mm"), ("neoverse-n1", "neon_dot"), ("cortex-a53", "plain")],
)
def test_arm(arm_check, cpu, kernel):
    output = subprocess.check_output(["qemu-aarch64", "-cpu", cpu, arm_check], text=True)
    results = [json.loads(line) for line in output.splitlines()]
    assert {result["kernel"] for result in results} == {kernel}
    for result in results:
        assert result["reference_error"] < (0.01 if result["rounds_unlike_reference"] else 0.002), result
        assert result["error"] < 0.002, result
        assert result["same_bits"], result
        assert result["same_samples"], result


@pytest.mark.parametrize(("cpu", "kernel"), [("Haswell", "avx2"), ("SandyBridge", "plain")])
def test_an_older_x86_cpu_gets_a_kernel_that_it_can_run(tiny_model, cpu, kernel):
    script = (
        "import sys; from tests.worker.engine.driving import *\n"
        "engine = engine_for(sys.argv[1])\n"
        "print(engine.info.kernel, len(answer(engine, prompt='hello', max_tokens=3, ignore_eos=True).token_ids))"
    )
    command = ["qemu-x86_64", "-cpu", cpu, sys.executable, "-c", script, tiny_model]
    assert subprocess.check_output(command, cwd=ROOT, text=True).split() == [kernel, "3"]
