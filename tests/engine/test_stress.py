"""Bad and awkward calls. Each ends in the right result, or in one clear line."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import DEVICE, DTYPE, FUSED, randn

import path_fast

SMALL = {"hidden_size": 64, "num_heads": 2, "num_layers": 1, "h_cycles": 1, "l_cycles": 1, "n_sup": 1}


@pytest.fixture(params=["reference", *FUSED])
def backend(request):
    return request.param


@pytest.fixture
def thinker(backend):
    return path_fast.Thinker(**SMALL, backend=backend).to(DEVICE)


@pytest.fixture
def trm(backend):
    return path_fast.TRM(11, 9, **SMALL, backend=backend, compute_dtype=DTYPE).to(DEVICE)


@pytest.mark.parametrize("mlp_t_tokens", [None, 9])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, in Triton's interpreter
@torch.no_grad()
def test_a_bad_row_spoils_no_other_row_and_no_later_call(backend, mlp_t_tokens):
    thinker, c = path_fast.Thinker(**SMALL, mlp_t_tokens=mlp_t_tokens, backend=backend).to(DEVICE), randn(3, 9, 64)
    bad = c.clone()
    bad[0, -1, -1], bad[2, 0, 0] = torch.nan, torch.inf  # both share a tile with the row between
    spoilt, later = thinker(bad).logits, thinker(c).logits
    assert torch.equal(spoilt[1], later[1])
    assert spoilt[::2].isnan().all()
    assert later.isfinite().all()


def test_an_empty_batch_gives_empty_results_and_zero_gradients(thinker, trm):
    out = thinker(randn(0, 9, 64), n_sup=2)
    assert (out.logits.shape, out.state.z.shape) == ((0, 9, 11), (0, 9, 64))
    assert not any(gradient.any() for gradient in torch.autograd.grad(out.logits.sum(), list(thinker.parameters())))
    out = trm(torch.zeros(0, 9, dtype=torch.int64, device=DEVICE))
    assert (out.logits.shape, out.q_halt.shape) == ((0, 9, 11), (0,))


def refused(message, model, *args, **named):
    with pytest.raises((ValueError, TypeError), match=message) as refusal:
        model(*args, **named)
    assert "\n" not in str(refusal.value)


def test_the_thinker_refuses_in_one_line(thinker):
    c = randn(2, 9, 64)
    for wrong in (c[0], c[:, :0], c[..., :32]):
        refused(r"c must be \(batch, tokens, 64\)", thinker, wrong)
    refused("floating dtype", thinker, c.long())
    refused("c is on meta", thinker, c.to("meta"))
    refused(r"state.y is \(1, 9, 64\)", thinker, c, (c[:1], c[:1]))
    refused("state.z is .* on meta", thinker, c, (c, c.to("meta")))
    refused("n_sup must be a positive integer", thinker, c, n_sup=0)


def test_the_trm_refuses_in_one_line(trm):
    ids = torch.zeros(2, 9, dtype=torch.int64, device=DEVICE)
    for wrong in (ids[0], ids[:, :8], ids.float()):
        refused(r"integer token ids of shape \(batch, 9\)", trm, wrong)
    refused(r"state.y is \(3, 9, 64\)", trm, ids, trm.initial_state(3))
    refused("n_sup must be a positive integer", trm, ids, n_sup=0)
    refused("the model is on meta", trm.to("meta"), ids)


@pytest.mark.usefixtures("one_interpreted_kernel_at_a_time")
def test_two_threads_share_a_thinker(thinker):
    thinker.requires_grad_(False)
    inputs = [randn(1, 9, 64), randn(2, 9, 64)]
    with ThreadPoolExecutor(2) as threads:
        together = list(threads.map(thinker, inputs))
    assert all(torch.equal(out.logits, thinker(c).logits) for out, c in zip(together, inputs, strict=True))


@pytest.mark.parametrize("backend", FUSED)
def test_a_call_keeps_its_backend_whatever_another_thread_runs_on(monkeypatch, thinker):
    def interrupted(*args, recurse=thinker._recurse):
        state = recurse(*args)
        thinker.last_backend = thinker.last_backend._replace(name="reference")  # as a call in fp64 would
        return state

    thinker(randn(1, 9, 64))
    monkeypatch.setattr(thinker, "_recurse", interrupted)
    monkeypatch.setattr(type(thinker.L_level), "forward", None)
    assert thinker(randn(1, 9, 64)).logits.isfinite().all()


@pytest.fixture
def one_interpreted_kernel_at_a_time(monkeypatch, backend):
    """Triton's interpreter keeps a program's number in a global."""
    if backend != "triton":
        return
    from triton.runtime.interpreter import GridExecutor

    interpret, lock = GridExecutor.__call__, threading.Lock()

    def locked(*args, **named):
        with lock:
            return interpret(*args, **named)

    monkeypatch.setattr(GridExecutor, "__call__", locked)
