"""A training step with its optimiser: of a Thinker, of a patched TRM, and of the paper's whole recipe."""

import copy
import functools
import itertools

import pytest
import torch
import torch.nn.functional as F

import path_fast
from bench.speed.authors import AuthorsStep, run_of
from bench.speed.baselines import compiled
from bench.speed.cpu import peers
from bench.speed.cpu.conftest import Contender
from bench.speed.test_patch import VOCABULARY, WIDTH, Host

CASES = {  # batch, turns, settings
    "width 96": (32, 9, {"hidden_size": 96, "num_heads": 3}),
    "width 128": (32, 7, {"hidden_size": 128, "num_heads": 4}),
    "width 512": (8, 5, {}),
    "width 512, MLP-T": (8, 5, {"mlp_t_tokens": 81}),
}


def contender(model, logits_of, precision, **facts):
    """One supervision step of three rounds, a cross-entropy loss, the backward pass of the last round, and AdamW."""
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)

    @torch.enable_grad()
    def step():
        optimizer.zero_grad()
        with torch.autocast("cpu", enabled=precision == "bf16"):
            logits = logits_of(model).flatten(0, 1)
            loss = F.cross_entropy(logits, torch.arange(len(logits)) % VOCABULARY)
        loss.backward()
        optimizer.step()

    step()
    return Contender(step, {"precision": precision} | facts)


def with_compiled_core(model):
    (model := copy.deepcopy(model)).L_level.compile(fullgraph=True, dynamic=False)
    return model


@pytest.mark.parametrize("case", CASES)
def test_training_step(in_turns, case):
    batch, turns, settings = CASES[case]
    eager, ours = path_fast.reference.Thinker(**settings), path_fast.Thinker(**settings, backend="cpu")
    c, y, z = torch.randn(3, batch, 81, eager.hidden_size)

    def logits_of(thinker):
        return thinker(c.detach().requires_grad_(), (y, z), n_sup=1).logits

    contenders = {
        f"{name}, {precision}": contender(model, logits_of, precision)
        for precision in peers.precisions()
        for name, model in (("eager", eager), ("torch.compile", with_compiled_core(eager)), ("path_fast", ours))
    }
    in_int8 = path_fast.Thinker(**settings, backend="cpu", precision="int8")
    contenders["path_fast, int8 where there is no gradient"] = contender(in_int8, logits_of, peers.precisions()[-1])
    in_turns(f"training step, {batch} × 81, {case}", contenders, turns)
    assert ours.last_backend.name == "cpu"


@pytest.mark.parametrize("mlp_t", [False, True])
def test_patched_training_step(in_turns, mlp_t):
    """With the activations in bf16, as TRM has them, where the processor can."""
    host, precision = Host(97, mlp_t), peers.precisions()[-1]
    states = torch.randn(2, 8, 97, WIDTH, dtype=torch.bfloat16 if precision == "bf16" else torch.float32)
    logits_of = functools.partial(Host.forward, inputs=torch.randint(VOCABULARY, (8, 97)), y=states[0], z=states[1])
    path_fast.patch(patched := copy.deepcopy(host), backend="cpu")
    models = {"unpatched": host, "torch.compile": with_compiled_core(host), "path_fast": patched}
    contenders = {f"{name}, {precision}": contender(model, logits_of, precision) for name, model in models.items()}
    in_turns(f"patched TRM's training step, 8 × 97{', MLP-T' * mlp_t}", contenders, 5)


def test_whole_training_step(in_turns, quick):
    """One update of `sudoku-extreme`, with its encoder, adapter and Painter. On a CPU, `path-fast train` is in fp32."""
    batch, numbers = 4, itertools.count()
    step = run_of(batch, torch.device("cpu"), smoke=quick).make_step(1)
    updates = {
        name: AuthorsStep(run_of(batch, torch.device("cpu"), smoke=quick), batch, how)
        for name, how in (("eager", lambda part: part), ("torch.compile", compiled))
    }
    updates["path_fast"] = torch.enable_grad()(lambda: step(next(numbers), 0.5))
    for update in [*updates.values()] * 2:
        update()
    in_turns(f"whole training step, batch {batch}", {name: Contender(each) for name, each in updates.items()}, 5)
