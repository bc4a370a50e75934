import copy

import pytest
import torch
from support import BACKENDS, DEVICE, DTYPE, assert_matches, pair, randn, slow

import path_fast
from path_fast.engine import self_check
from path_fast.engine.backends.gpu import recursion
from path_fast.engine.backends.gpu.graphs import padded_batch

SMALL = {"hidden_size": 64, "num_heads": 2, "num_layers": 2, "h_cycles": 1, "l_cycles": 2, "n_sup": 2}


@pytest.mark.parametrize("dtype", [DTYPE, slow(torch.float32)])
@pytest.mark.usefixtures("poisoned")
@torch.no_grad()
def test_the_recursion_matches_the_reference(dtype):
    (fast, plain), c = pair(**SMALL), randn(2, 19, 64, dtype=dtype)
    out = fast(c)
    assert fast.last_backend.name == "triton"
    assert_matches(out.state.y, lambda plain, c: plain(c).state.y, plain, c)
    assert_matches(out.state.z, lambda plain, c: plain(c).state.z, plain, c)
    assert_matches(out.logits, lambda plain, c: plain(c).logits, plain, c)


@pytest.mark.gpu
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("batch", "tokens"), [(1, 81), (7, 81), (37, 81), (256, 81), (5, 97), (40, 144), (9, 266), (1, 916), (12, 916)]
)
@torch.no_grad()
def test_the_full_width_matches_the_reference(backend, batch, tokens):
    (fast, plain), c = pair(backend, h_cycles=2, l_cycles=2, n_sup=1), randn(batch, tokens, 512)
    first, replayed = fast(c).state.y, fast(c).state.y
    assert fast.last_backend.name == backend
    assert torch.equal(first, replayed)
    assert_matches(replayed, lambda plain, c: plain(c).state.y, plain, c)


@pytest.mark.parametrize(("hidden_size", "num_heads"), [(48, 3), (128, 1), (96, 1), (24, 2)])
@torch.no_grad()
def test_other_widths_and_heads(hidden_size, num_heads):
    fast, plain = pair(hidden_size=hidden_size, num_heads=num_heads, num_layers=1, h_cycles=1, l_cycles=1, n_sup=1)
    c = randn(1, 9, hidden_size)
    assert_matches(fast(c).state.y, lambda plain, c: plain(c).state.y, plain, c)


@torch.no_grad()
def test_results_and_arguments_belong_to_the_caller():
    fast, c = pair(**SMALL | {"num_layers": 1})[0], randn(9, 2, 64).transpose(0, 1)
    first = fast(c, n_sup=1)
    kept, kept_c = copy.deepcopy(first), c.clone()
    second = fast(c, first.state, n_sup=1)
    fast(randn(2, 9, 64), n_sup=1)
    assert all(map(torch.equal, (*first.state, first.logits, c), (*kept.state, kept.logits, kept_c)))
    assert torch.equal(second.logits, fast(c, n_sup=2).logits)


@pytest.mark.parametrize(
    "options",
    [{"mlp_t_tokens": 11}, {"h_layers": 2}, {"step_size": 0.7}, {"rope": "2d", "board": (3, 3)}, {"rope": None}],
    ids=str,
)
@torch.no_grad()
def test_relatives_match_the_reference(options):
    (fast, plain), c = pair(**SMALL | {"num_layers": 1, "n_sup": 1} | options), randn(2, 11, 64)
    assert_matches(fast(c).state.y, lambda plain, c: plain(c).state.y, plain, c)


@torch.no_grad()
def test_noise_follows_the_seed_and_is_new_in_every_update():
    """With a tiny step size a state is the sum of its noise, whose variance shows whether the draws are independent."""
    fast = pair(**SMALL | {"num_layers": 1, "l_cycles": 3, "n_sup": 1}, step_size=1e-9, noise_scale=0.5)[0]
    c = torch.zeros(2, 32, 64, device=DEVICE, dtype=DTYPE)
    runs = []
    for seed in (1, 1, None):
        if seed:
            torch.manual_seed(seed)
        runs.append(torch.stack(fast(c, (c, c)).state).flatten(1).float())
    assert torch.equal(runs[0], runs[1])
    draws = torch.cat(runs[1:]) / torch.tensor([1, 3, 1, 3], device=DEVICE).sqrt()[:, None] / 0.5
    assert draws.mean(1).abs().max() < 0.06  # 4 standard errors
    assert (draws.cov() - torch.eye(4, device=DEVICE)).abs().max() < 0.09


def _swap_data(thinker, other):
    for ours, theirs in zip(thinker.parameters(), other.parameters(), strict=True):
        ours.data = theirs.data.clone()


def _write_through_data(thinker, other):
    for ours, theirs in zip(thinker.parameters(), other.parameters(), strict=True):
        ours.data.copy_(theirs.data)


@pytest.mark.parametrize(
    "change",
    [
        lambda thinker, other: thinker.load_state_dict(other.state_dict()),
        lambda thinker, other: thinker.load_state_dict(other.state_dict(), assign=True),
        _swap_data,
        _write_through_data,
    ],
    ids=["load", "assign", "swap data", "write through data"],
)
@torch.no_grad()
def test_outputs_follow_the_weights(change):
    settings = SMALL | {"num_layers": 1, "l_cycles": 1, "n_sup": 1}
    thinker, other, c = pair(**settings)[0], pair(**settings)[0], randn(1, 9, 64)
    other.H_init, other.L_init = thinker.H_init, thinker.L_init
    before = thinker(c).logits
    change(thinker, other)
    assert torch.equal(thinker(c).logits, other(c).logits)
    assert not torch.equal(thinker(c).logits, before)


@torch.no_grad()
def test_a_wrong_kernel_is_refused_on_first_use(monkeypatch):
    monkeypatch.setattr(self_check, "_passed", set())
    monkeypatch.setattr(recursion, "gate", lambda *args, gate=recursion.gate: 1.1 * gate(*args))
    with pytest.raises(path_fast.KernelMismatchError, match="the fused Thinker is wrong"):
        pair(**SMALL)[0](randn(1, 9, 64))


@torch.no_grad()
def test_a_backend_that_cannot_run_says_why():
    with pytest.raises(RuntimeError, match="heads of up to 128 channels, not 256"):
        pair(hidden_size=256, num_heads=1)[0](randn(1, 9, 256))
    with pytest.raises(ValueError, match="backend must be one of"):
        path_fast.Thinker(backend="fastest")


def test_padding_is_small_and_sizes_are_few():
    assert [padded_batch(batch) for batch in (1, 7, 32, 37, 256, 257, 768)] == [1, 7, 32, 38, 256, 272, 768]
    assert all(batch <= padded_batch(batch) < batch * 17 / 16 for batch in range(1, 5000))
    assert len({padded_batch(batch) for batch in range(1, 1025)}) == 112
