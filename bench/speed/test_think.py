"""One think of the shipped Thinker: 672 blocks."""

import pytest
import torch

from bench.speed.baselines import baseline_thinker, plain_thinker
from bench.speed.contenders import CONTENDERS, OURS, skip_without_fp8

pytestmark = pytest.mark.gpu
SHAPES = [(1, 81), (16, 81), (37, 81), (64, 81), (256, 81), (768, 81), (256, 144), (64, 266), (32, 916)]


@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize(("batch", "tokens"), SHAPES)
def test_think(measure, pipe, contender, batch, tokens):
    if contender in OURS:
        think = pipe.run_on(OURS[contender]).thinker
    else:
        think = (plain_thinker if contender == "eager" else baseline_thinker)(pipe.thinker)
    time_think(measure, pipe, think, contender, batch, tokens)
    if contender in OURS:
        assert pipe.thinker.last_backend.name != "reference"


@pytest.mark.gpu
@pytest.mark.parametrize("fp8", ["mlp", "all"])
def test_think_in_fp8(measure, pipe, fp8):
    skip_without_fp8()
    time_think(measure, pipe, pipe.run_on(fp8=fp8).thinker, f"path_fast, FP8 {fp8}", 256, 81)


def time_think(measure, pipe, think, contender, batch, tokens):
    c = torch.randn(batch, tokens, 512).to(pipe.thinker.H_init)
    n_sup = 16
    blocks = n_sup * 3 * 7 * 2
    flops = blocks * batch * tokens * (8 * 512**2 + 6 * 512 * 1536 + 4 * tokens * 512)
    slow = contender == "eager"
    warm_up = (lambda: think(c, None, 1)) if slow else None
    rounds = 1 if slow else 5 if batch * tokens > 10_000 else 15
    measure(f"think, {batch} × {tokens}", contender, lambda: think(c, None, n_sup), flops, rounds, warm_up=warm_up)
