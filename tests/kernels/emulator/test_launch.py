import shutil
import subprocess
from pathlib import Path

import pytest


@pytest.mark.skipif(shutil.which("nvcc") is None, reason="needs nvcc, for CUDA's headers")
def test_a_small_launch_does_not_lower_a_kernels_limit_on_shared_memory(tmp_path):
    source, program = Path(__file__).with_name("launch_limit.cpp"), tmp_path / "launch_limit"
    subprocess.run(["nvcc", "-std=c++17", "-cudart=none", source, "-o", program], check=True)
    subprocess.run([program], check=True)
