"""The CPU engine's sessions, against the plain one around a reference Thinker in fp64."""

import numpy as np
import pytest
import torch

import path_fast
from path_fast.engine.session import Heads, Session
from path_fast.engine.thinker import open_session
from path_fast.reference.dead_end import DeadEndHead
from path_fast.reference.groups import REGION_STEP

SHORT = {"num_layers": 1, "h_cycles": 2, "l_cycles": 2}
KINDS = {
    "groups": {"hidden_size": 144, "num_heads": 9, "board": (5, 7), "groups": 11, "out_features": 9},
    "regions": {"hidden_size": 32, "num_heads": 2, "board": (5, 7), "groups": 3, "regions": 3, "out_features": 16},
    "one output": {"hidden_size": 16, "num_heads": 1, "board": (5, 7), "groups": 2, "out_features": 1},
    "attention": {"hidden_size": 64, "num_heads": 2},
    "two networks": {"hidden_size": 64, "num_heads": 2, "h_layers": 1, "mlp_t_tokens": 35},
}


def readouts(session, c):
    """Two puzzles for a turn. Then the first goes on, and a child of the second gets the third's c."""
    slots, start = [session.take() for _ in range(3)], session.start()
    first, second, child = (slot.index for slot in slots)
    session.put([first, second, child], c)
    opening = session.advance(np.array([start.index] * 2), np.array([first, second]), 1)
    spare = [session.take() for _ in range(20)]  # the pool grows under them
    assert len({slot.index for slot in (*slots, *spare, start)}) == 24
    return *opening, *session.advance(np.array([first, second]), np.array([first, child]), 2)


def made(kind):
    fast = path_fast.Thinker(**SHORT | KINDS[kind], backend="cpu")
    c = torch.randn(3, 35, fast.hidden_size)
    c[:, :, 0] = REGION_STEP * torch.randint(5, c.shape[:2])
    return fast, c


@torch.no_grad()
@pytest.mark.parametrize("kind", KINDS)
def test_it_thinks_and_reads_out_as_the_reference_does(kind):
    fast, c = made(kind)
    exact, heads = path_fast.reference.Thinker(**fast.config).double(), Heads(DeadEndHead(fast.hidden_size))
    exact.load_state_dict(fast.state_dict())
    session = open_session(fast, c, heads)
    assert type(session) is not Session
    for ours, theirs in zip(readouts(session, c), readouts(Session(exact, c.double(), heads), c), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=3e-5)


@torch.no_grad()
@pytest.mark.parametrize("kind", ["groups", "attention"])
def test_it_keeps_the_weights_that_it_was_opened_on(kind):
    fast, c = made(kind)
    earlier, before = open_session(fast, c, Heads()), readouts(open_session(fast, c, Heads()), c)[0]
    for weight in fast.parameters():
        weight.data *= 1.5
    assert np.array_equal(readouts(earlier, c)[0], before)
    assert not np.allclose(readouts(open_session(fast, c, Heads()), c)[0], before, atol=0.01)


@torch.no_grad()
def test_a_hook_is_not_passed_over():
    fast, c = made("groups")
    fast.lm_head.register_forward_hook(lambda module, given, logits: 0 * logits)
    assert not readouts(open_session(fast, c, Heads()), c)[0].any()


def test_a_slot_is_free_again_once_nobody_holds_it():
    session = open_session(*made("groups"), Heads())
    assert len({session.take().index for _ in range(100)}) == 1


@pytest.mark.gpu
@torch.no_grad()
@pytest.mark.parametrize("kind", ["groups", "attention"])
def test_on_a_gpu_it_reads_out_as_on_the_cpu(kind):
    fast, c = made(kind)
    on_cpu, fast.backend = readouts(open_session(fast, c, Heads()), c), "auto"
    on_gpu = readouts(open_session(fast.cuda(), c := c.cuda(), Heads()), c)
    for ours, theirs in zip(on_gpu, on_cpu, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)
