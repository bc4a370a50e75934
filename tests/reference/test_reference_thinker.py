import pytest
import torch

import path_fast
from path_fast.reference import State
from path_fast.reference.blocks import rope_tables, rotate

SMALL = {"hidden_size": 32, "num_heads": 2, "h_cycles": 2, "l_cycles": 3, "n_sup": 2}


@pytest.fixture(params=[path_fast.reference.Thinker, path_fast.Thinker], ids=["reference", "engine"])
def thinker(request):
    return request.param(**SMALL)


def test_the_default_has_the_papers_size():
    thinker = path_fast.reference.Thinker()
    assert sum(p.numel() for p in thinker.L_level.parameters()) == 2 * (4 * 512 * 512 + 3 * 512 * 1536)
    assert thinker.n_sup * thinker.h_cycles * (thinker.l_cycles + 1) * len(thinker.L_level.layers) == 672


def test_the_network_runs_once_for_each_update(thinker):
    calls = []
    thinker.L_level.register_forward_hook(lambda *_: calls.append(torch.is_grad_enabled()))
    out = thinker(torch.randn(2, 5, 32))
    assert calls == [False] * 12 + [True] * 4  # only the last round keeps a gradient
    assert (out.logits.shape, out.state.y.shape, out.steps) == ((2, 5, 11), (2, 5, 32), 2)
    assert out.logits.requires_grad
    assert not out.state.y.requires_grad


@torch.no_grad()
def test_thinking_can_be_resumed(thinker):
    c = torch.randn(2, 5, 32)
    assert torch.equal(thinker(c, thinker(c, n_sup=1).state, n_sup=2).logits, thinker(c, n_sup=3).logits)


@torch.no_grad()
def test_compute_follows_the_input_or_autocast(thinker):
    c = torch.randn(1, 5, 32)
    assert thinker(c.bfloat16()).logits.dtype == torch.bfloat16
    with torch.autocast("cpu"):
        inside = thinker(c).logits
    assert torch.equal(inside, thinker(c.bfloat16()).logits)


def test_an_empty_batch_gives_empty_results(thinker):
    assert thinker(torch.randn(0, 5, 32)).logits.shape == (0, 5, 11)


def test_rope_scores_depend_on_distance_alone():
    x = rotate(torch.randn(1, 1, 1, 16).expand(1, 9, 1, 16), rope_tables(9, 16, torch.device("cpu")))[0, :, 0]
    scores = x @ x.T
    torch.testing.assert_close(scores[:-1, :-1], scores[1:, 1:])
    assert scores[0, 0] > scores[0, 3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"c": torch.zeros(5, 32)}, r"c must be \(batch, tokens, 32\)"),
        ({"c": torch.zeros(1, 5, 31)}, r"got \(1, 5, 31\)"),
        ({"c": torch.zeros(1, 5, 32, dtype=torch.int64)}, "floating dtype"),
        ({"c": torch.zeros(1, 5, 32), "n_sup": 0}, "n_sup must be a positive integer"),
        ({"c": torch.zeros(1, 5, 32), "state": State(torch.zeros(2, 5, 32), torch.zeros(2, 5, 32))}, "state.y"),
    ],
)
def test_bad_input_is_named(thinker, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        thinker(**arguments)
