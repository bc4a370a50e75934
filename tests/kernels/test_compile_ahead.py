import json
import os
import subprocess
import sys
from pathlib import Path

from compile_ahead import SHARED_KIB

ROOT = Path(__file__).resolve().parents[2]
PRODUCTS = {"thinker_qkv_rope", "thinker_attention", "thinker_residual_product", "thinker_swiglu"}
PRODUCTS |= {"thinker_token_mlp", "thinker_token_mlp_backward", "thinker_queries_backward", "thinker_keys_backward"}


def test_every_triton_kernel_compiles_and_fits_on_every_card(pytestconfig):
    everything = ["--everything"] if pytestconfig.getoption("--every-card") else []
    environment = os.environ | {"TRITON_INTERPRET": "0", "PYTHONPATH": f"{ROOT}:{os.environ.get('PYTHONPATH', '')}"}
    command = [sys.executable, Path(__file__).with_name("compile_ahead.py"), *map(str, SHARED_KIB), *everything]
    compiled = json.loads(subprocess.check_output(command, env=environment))
    for capability in SHARED_KIB:
        assert_fit(capability, compiled[str(capability)])


def assert_fit(capability, kernels):
    sources = "".join(path.read_text() for path in (ROOT / "kernels").glob("*.py"))
    unused = SHARED_KIB[capability] < 112  # the one-tile attention backward
    assert len({kernel["name"] for kernel in kernels}) == sources.count("    await_inputs(DEPENDENT)") - unused
    products = [kernel for kernel in kernels if kernel["name"] == "thinker_qkv_rope"]
    roomy = (48 if capability < 90 else 64) * 1024
    assert (max(each["shared"] for each in products) >= roomy) == (SHARED_KIB[capability] > 99)  # tiles follow the card
    if capability < 90:  # two programs to a multiprocessor
        assert all(2 * each["registers"] <= 2**16 for each in products if not each["fp32"])
    for kernel in kernels:
        assert kernel["target"] == capability, kernel
        assert kernel["shared"] <= SHARED_KIB[capability] * 1024, kernel
        assert kernel["tensor_memory"] <= 512, kernel
        assert capability < 90 or not kernel["before_the_wait"], kernel
        if kernel["fp32"]:
            continue  # exact products are for checking: they use no tensor cores, and may spill
        assert kernel["spilled"] <= 64, kernel
        if kernel["name"] in PRODUCTS:
            assert kernel["products"], kernel
            # There a piece of the weights is 16 × 16, which is one element a thread.
            small = (capability, kernel["name"]) == (100, "thinker_token_mlp_backward")
            assert kernel["narrow_loads"] <= (5 if small else 0), kernel
        if kernel["name"] in PRODUCTS - {"thinker_attention"} and capability == 90:
            assert kernel["products"] == ["wgmma"], kernel
