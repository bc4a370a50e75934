"""Compiles, with no GPU, the Triton kernels that the shipped model launches on one architecture.

    python tests/kernels/compile_ahead.py 90

The engine itself runs, on tensors without storage, so the kernels get exactly the arguments that a GPU would see.
"""

import functools
import json
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from path_fast import PaThPipeline, reference
from path_fast.engine import plan
from path_fast.engine.canvas import GUIDED, Canvas
from path_fast.engine.fused_canvas import Buffers, FusedCanvas
from path_fast.engine.gradients import network_call
from path_fast.engine.recursion import recurse
from path_fast.kernels import descriptors, launch
from path_fast.kernels.attention import attention_to_fp8
from path_fast.kernels.deferred_norm import Stream
from path_fast.kernels.inject import inject
from path_fast.reference.blocks import rope_tables
from path_fast.sampling.pipeline import SHIPPED

META = torch.device("meta")
EVERY_VARIANT = (80, 90)


def pretend(capability):
    """From here on a launch compiles its kernel, adds it to the returned set, and runs nothing."""
    kernels, target = set(), GPUTarget("cuda", capability, 32)
    driver = SimpleNamespace(
        get_current_device=lambda: 0, get_current_stream=lambda _: 0, get_current_target=lambda: target
    )
    triton.runtime.driver.set_active(driver)
    launch.card = plan.card = descriptors.card = lambda _: launch.Card(capability, 132)

    def compile_only(kernel, grid, *args, **named):
        # The Painter's kernels have dozens of variants, and compiling all of them everywhere takes minutes.
        known = any(done.name == kernel.__name__ for done in kernels)
        if capability in EVERY_VARIANT or kernel.__name__.startswith("thinker_") or not known:
            kernels.add(kernel.warmup(*args, grid=grid, **named))

    triton.JITFunction.__getitem__ = lambda kernel, grid: functools.partial(compile_only, kernel, grid)
    return kernels


def think(batch, tokens):
    c = torch.empty(batch, tokens, 512, device=META, dtype=torch.bfloat16)
    recurse(reference.Thinker().to(c), plan.make_plan("triton", META, c.dtype, c.shape, 64), c, c, c, 1, 2)


def learn():
    x = torch.empty(2, 81, 512, device=META, dtype=torch.bfloat16, requires_grad=True)
    chosen = plan.make_plan("triton", META, x.dtype, x.shape, 64)
    with torch.enable_grad():
        out = network_call(chosen, reference.Thinker().L_level.to(x), x, x, rope_tables(81, 64, META))
    out.backward(x)


def feed_fp8():
    x = torch.empty(81, 512, device=META, dtype=torch.bfloat16)
    inject(Stream(x, x[:, :4].float(), 1e-5), x, fp8_copy=True)
    attention_to_fp8(x.new_empty(1, 81, 3, 8, 64), plan.LONG_ATTENTION)


def paint():
    pipe = PaThPipeline.from_pretrained(SHIPPED, dtype=torch.bfloat16).to(META)
    plain = Canvas(pipe.steering.encoder, pipe.steering.adapter, pipe.painter)
    buffers = Buffers.allocate(plain, 2)
    canvas = FusedCanvas(plain, "triton", buffers)
    canvas.encode(buffers.x_t, buffers.x_t, buffers.t)
    canvas.steer(GUIDED, buffers.logits[GUIDED])
    canvas.paint(buffers.x_t, buffers.t)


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
        "shared": kernel.metadata.shared,
        "spilled": spilled,
        "narrow_loads": narrow,
        "before_the_wait": early,
        "products": sorted({*products}),
    }


if __name__ == "__main__":
    compiled = pretend(int(sys.argv[1]))
    with torch.no_grad():
        for shape in ((1, 81), (4, 81), (16, 81), (256, 81), (32, 916)):
            think(*shape)
        learn()
        paint()
        if sys.argv[1] == "90":
            feed_fp8()
    print(json.dumps([describe(kernel) for kernel in compiled]))
