"""Compiles, with no GPU, the Triton kernels that the shipped 9 × 9 models launch on each architecture.

    python tests/kernels/compile_ahead.py 80 90 [--everything]

The engine itself runs, on tensors without storage, so the kernels get exactly the arguments that a GPU would see.
"""

import argparse
import functools
import json
import re
import subprocess
import tempfile
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from path_fast import PaThPipeline, reference
from path_fast._shipped import ASSETS, DEFAULT, PAPER_SIZE
from path_fast.engine.backends.gpu import gradients, plan
from path_fast.engine.backends.gpu.denoiser import Buffers, FusedDenoiser
from path_fast.engine.backends.gpu.layout import core_of
from path_fast.engine.backends.gpu.recursion import recurse
from path_fast.engine.core import draw_seed
from path_fast.engine.denoiser import GUIDED, Denoiser
from path_fast.kernels import attention_backward, descriptors, launch
from path_fast.kernels.attention import attention_to_fp8
from path_fast.kernels.deferred_norm import Stream
from path_fast.kernels.inject import inject

META = torch.device("meta")
SHARED_KIB = {80: 163, 86: 99, 89: 99, 90: 227, 100: 227, 120: 99}  # the most that one block can have


def pretend(capability, everything):
    """From here on a launch compiles its kernel, adds it to the returned set, and runs nothing."""
    kernels, target = set(), GPUTarget("cuda", capability, 32)
    driver = SimpleNamespace(  # Triton keeps a cache for each device
        get_current_device=lambda: capability, get_current_stream=lambda _: 0, get_current_target=lambda: target
    )
    triton.runtime.driver.set_active(driver)
    card = launch.Card(capability, 132, SHARED_KIB[capability])
    launch.card = plan.card = descriptors.card = attention_backward.card = lambda _: card
    plan.make_plan.cache_clear()

    def compile_only(kernel, grid, *args, **named):
        # Some kernels have dozens of variants, and compiling all of them takes minutes.
        known = any(done.name == kernel.__name__ for done in kernels)
        if everything or not known or (capability == 90 and kernel.__name__.startswith("thinker_")):
            kernels.add(kernel.warmup(*args, grid=grid, **named))

    triton.JITFunction.__getitem__ = lambda kernel, grid: functools.partial(compile_only, kernel, grid)
    return kernels


def setup(batch, tokens, dtype=torch.bfloat16, **options):
    with META:
        thinker = reference.Thinker(**options)
    c = torch.empty(batch, tokens, thinker.hidden_size, device=META, dtype=dtype)
    core = core_of(thinker.L_level, thinker.rope_tables(c))
    return core, plan.plan_for(core, c, "triton", None), c


def think(batch, tokens, forced=None, **options):
    core, chosen, c = setup(batch, tokens, **options)
    recurse(core, forced or chosen, c, c, c, 1, 2, seed=draw_seed(c, core))


def learn(batch, tokens, **options):
    core, chosen, x = setup(batch, tokens, **options)
    _, *tape = gradients.forward(core, chosen, x, None, None, taped=True)
    gradients.backward(core, chosen, x, tape, x)


def feed_fp8():
    x = torch.empty(81, 512, device=META, dtype=torch.bfloat16)
    inject(Stream(x, x[:, :4].float(), 1e-5), x, fp8_copy=True)
    attention_to_fp8(x.new_empty(1, 81, 3, 8, 64), plan.LONG_ATTENTION)


def paint(model):
    pipe = PaThPipeline.from_pretrained(ASSETS / model, dtype=torch.bfloat16).to(META)
    plain = Denoiser(pipe.steering.encoder, pipe.steering.adapter, pipe.painter)
    buffers = Buffers.allocate(plain, 2)
    denoiser = FusedDenoiser(plain, "triton", buffers)
    if model == PAPER_SIZE:  # an encoder with codes has no kernels
        denoiser.encode(buffers.x_t, buffers.x_t, buffers.t)
    denoiser.steer(GUIDED, buffers.logits[GUIDED])
    denoiser.paint(buffers.x_t, buffers.t)


def describe(kernel):
    with tempfile.NamedTemporaryFile() as cubin:
        cubin.write(kernel.asm["cubin"])
        cubin.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name], text=True)
    products = re.findall(r"\b(wgmma|tcgen05|mma)\.(?:mma|sync)", kernel.asm["ptx"])
    narrow = len(re.findall(r"ld\.global\.b16", kernel.asm["ptx"]))
    early = re.findall(r"\b(?:(?:ld|st)\.global|cp\.async)\S*", kernel.asm["ptx"].partition("griddepcontrol.wait")[0])
    spilled = int(re.search(r"STACK:(\d+)", usage)[1])
    return {
        "name": kernel.name,
        "target": int(re.search(r"\.target sm_(\d+)", kernel.asm["ptx"])[1]),
        "fp32": "f32" in kernel.asm["ttir"] and "bf16" not in kernel.asm["ttir"],
        "shared": kernel.metadata.shared,
        "tensor_memory": kernel.metadata.tmem_size or 0,
        "spilled": spilled,
        "registers": int(re.search(r"REG:(\d+)", usage)[1]) * 32 * kernel.metadata.num_warps,
        "warps": kernel.metadata.num_warps,
        "narrow_loads": narrow,
        "before_the_wait": early,
        "products": sorted({*products}),
    }


@torch.no_grad()
def compile_for(capability, everything):
    compiled = pretend(capability, everything)
    for shape in ((256, 81), *([(1, 81), (4, 81), (16, 81), (32, 916)] if everything else [])):
        think(*shape)
    think(256, 81, mlp_t_tokens=81, step_size=0.95, noise_scale=0.01)
    think(256, 81, plan.LIBRARY._replace(attention=plan.LONG_ATTENTION))
    learn(256, 81)
    learn(32, 916)
    learn(256, 97, mlp_t_tokens=97)
    if everything:
        learn(256, 81, mlp_t_tokens=81)
        learn(256, 128, mlp_t_tokens=128)
        learn(32, 900, hidden_size=128)
        for heads in (4, 16):
            learn(32, 900, num_heads=heads)
        learn(2, 97, dtype=torch.float32, num_heads=4)
        learn(2, 97, dtype=torch.float32, mlp_t_tokens=97)
    paint(PAPER_SIZE)
    if capability == 90:
        feed_fp8()
    of_the_default = pretend(capability, everything=True)
    if everything or capability == 90:
        paint(DEFAULT)
    return [describe(kernel) for kernel in compiled | of_the_default]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("capabilities", type=int, nargs="+", choices=SHARED_KIB)
    parser.add_argument("--everything", action="store_true", help="every variant, and not one of each kernel")
    args = parser.parse_args()
    print(json.dumps({capability: compile_for(capability, args.everything) for capability in args.capabilities}))
