"""The Thinker with groups, as the shipped model has it and as a new run begins."""

import copy
import functools

import pytest
import torch

import path_fast
from bench.speed.cpu.conftest import Contender
from bench.speed.cpu.rivals import drop_empty_groups


def thinkers(is_new):
    """The shipped table is sparse. PyTorch takes it whole, so only its empty groups are cut out for the peers."""
    ours = path_fast.load_pipeline("cpu").thinker
    ours = path_fast.Thinker(**ours.config) if is_new else ours
    (eager := path_fast.reference.Thinker(**ours.config)).load_state_dict(ours.state_dict())
    drop_empty_groups(eager)
    compiled = copy.deepcopy(eager)
    compiled.L_level.forward = torch.compile(compiled.L_level.forward, fullgraph=True, dynamic=False)
    return {"eager": eager, "torch.compile": compiled, "path_fast": ours}


@pytest.mark.parametrize("batch", [1, 16])
def test_think(in_turns, batch):
    c = torch.randn(batch, 81, 144)
    contenders = {name: Contender(functools.partial(each, c, n_sup=16)) for name, each in thinkers(False).items()}
    torch.testing.assert_close(
        *(each(c, n_sup=1).logits for each in [*thinkers(False).values()][::2]), atol=1e-3, rtol=0
    )
    for contender in contenders.values():
        contender.call()
    in_turns(f"think with groups, {batch} × 81, 16 steps", contenders, 9)


@pytest.mark.parametrize("table", ["new", "pruned"])
def test_round_with_a_gradient(in_turns, table):
    c = torch.randn(16, 81, 144, requires_grad=True)

    @torch.enable_grad()
    def step(thinker):
        return torch.autograd.grad(thinker(c, n_sup=1).logits.square().mean(), [c, *thinker.parameters()])

    contenders = {name: Contender(functools.partial(step, each)) for name, each in thinkers(table == "new").items()}
    assert all(gradient.isfinite().all() for each in contenders.values() for gradient in each.call())
    in_turns(f"forward and backward with groups, 16 × 81, {table} table", contenders, 9)
