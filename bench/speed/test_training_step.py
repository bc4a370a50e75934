"""The Thinker's training step: one supervision step, its backward pass and AdamW, all in one CUDA graph."""

import copy

import pytest
import torch
import torch.nn.functional as F

from bench.speed.baselines import Graphed, compiled, plain_thinker
from bench.speed.contenders import CONTENDERS, OURS

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("contender", CONTENDERS)
def test_training_step(measure, pipe, contender):
    thinker = copy.deepcopy(pipe.run_on(OURS[contender]).thinker) if contender in OURS else plain_thinker(pipe.thinker)
    if contender == "baseline":
        thinker.L_level = compiled(thinker.L_level)
    optimizer = torch.optim.AdamW(thinker.parameters(), lr=1e-5, fused=True, capturable=True)
    c, y, z = torch.randn(3, 256, 81, 512).to(thinker.H_init)
    c, target = c.clone().requires_grad_(), torch.randint(11, (256 * 81,), device=c.device)

    @torch.enable_grad()
    def step():
        optimizer.zero_grad()
        c.grad = None
        F.cross_entropy(thinker(c, (y, z), n_sup=1).logits.flatten(0, 1).float(), target).backward()
        optimizer.step()

    if contender in OURS:
        thinker.graphs = False  # the step has a graph of its own
    blocks = 28 + 3 * 14  # the last 14 have a backward pass, which counts twice
    flops = blocks * 256 * 81 * (8 * 512**2 + 6 * 512 * 1536 + 4 * 81 * 512)
    measure("training step, 256 × 81", contender, step if contender == "eager" else Graphed(step), flops, rounds=20)
