"""A training step with its optimiser, and a patched model's evaluation."""

import copy
import functools

import pytest
import torch
import torch.nn.functional as F

import path_fast
from bench.speed.cpu.conftest import Contender
from bench.speed.test_patch import VOCABULARY, WIDTH, Host, call_flops

CASES = {  # batch, turns, settings
    "width 96": (32, 9, {"hidden_size": 96, "num_heads": 3}),
    "width 96, MLP-T": (32, 9, {"hidden_size": 96, "mlp_t_tokens": 81}),
    "width 512": (8, 5, {}),
}


@pytest.mark.parametrize("case", CASES)
def test_training_step(in_turns, case):
    """One supervision step of three rounds, a cross-entropy loss, the backward pass of the last round, and AdamW."""
    batch, turns, settings = CASES[case]
    eager, ours = path_fast.reference.Thinker(**settings), path_fast.Thinker(**settings, backend="cpu")
    in_int8, compiled = path_fast.Thinker(**settings, backend="cpu", precision="int8"), copy.deepcopy(eager)
    compiled.L_level = torch.compile(compiled.L_level, fullgraph=True, dynamic=False)
    (c, y, z), target = torch.randn(3, batch, 81, eager.hidden_size), torch.randint(11, (batch * 81,))

    @torch.enable_grad()
    def step(thinker, optimizer):
        optimizer.zero_grad()
        F.cross_entropy(thinker(c.detach().requires_grad_(), (y, z), n_sup=1).logits.flatten(0, 1), target).backward()
        optimizer.step()

    contenders, thinkers = {}, {"eager": eager, "torch.compile": compiled, "path_fast": ours}
    for name, thinker in (thinkers | {"path_fast, int8 where there is no gradient": in_int8}).items():
        contenders[name] = Contender(
            functools.partial(step, thinker, torch.optim.AdamW(thinker.parameters(), 1e-5, fused=True))
        )
        contenders[name].call()
    in_turns(f"training step, {batch} × 81, {case}", contenders, turns)
    assert ours.last_backend.name == "cpu"


@pytest.mark.parametrize(("batch", "mlp_t"), [(1, False), (8, False), (8, True)])
def test_patched_evaluation(in_turns, batch, mlp_t):
    host, inputs = Host(97, mlp_t), (torch.randint(VOCABULARY, (batch, 97)), *torch.randn(2, batch, 97, WIDTH))
    path_fast.patch(patched := copy.deepcopy(host), backend="cpu")
    contenders = {
        name: Contender(functools.partial(model, *inputs))
        for name, model in (("unpatched", host), ("path_fast", patched))
    }
    for contender in contenders.values():
        contender.call()
    in_turns(f"patched TRM, {batch} × 97{', MLP-T' * mlp_t}", contenders, 5, 21 * call_flops(batch, 97, mlp_t))
