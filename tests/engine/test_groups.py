"""The Thinker whose cells talk through groups, on each backend."""

import copy

import pytest
import torch
from support import DEVICE, FUSED, pair
from torch.utils.flop_counter import FlopCounterMode

import path_fast
from path_fast.engine.flops import supervision_step_flops
from path_fast.engine.self_check import relative_error
from path_fast.kernels.cpu import library
from path_fast.reference.groups import REGION_STEP

SHORT = {"num_layers": 1, "h_cycles": 2, "l_cycles": 2, "n_sup": 1}
SUDOKU = SHORT | {"hidden_size": 144, "num_heads": 9, "board": (9, 9), "groups": 45, "neighbours": False}
AWKWARD = SHORT | {"hidden_size": 96, "num_heads": 2, "board": (5, 7), "groups": 19, "regions": 3, "num_layers": 2}
ONE_HEAD = SHORT | {"hidden_size": 16, "num_heads": 1, "board": (1, 1), "groups": 1, "expansion": 9}


def tokens_for(thinker, batch=3):
    c = torch.randn(batch, thinker.board[0] * thinker.board[1], thinker.hidden_size)
    c[:, :, 0] = REGION_STEP * torch.randint(5, c.shape[:2])
    return c.to(DEVICE)


def results(thinker, c):
    """The state, and every gradient of a loss on both its parts."""
    c = c.to(thinker.lm_head.weight.dtype).detach().requires_grad_()
    state, _ = thinker.think(c)
    loss = (state.y * c.detach().flip(0)).sum() + (state.z * c.detach().flip(2)).sum()
    return *state, *torch.autograd.grad(loss, [c, *thinker.L_level.parameters()])


def assert_as_the_reference(backend, settings):
    fast, plain = pair(backend, **settings)
    for table in (fast.L_level.table.data, plain.L_level.table.data):
        table[1:2], table[2:, ::3] = 0, 0  # the kernels skip these, and still owe their gradients
    c = tokens_for(fast)
    found = zip(results(fast, c), results(plain, c), results(copy.deepcopy(plain).double(), c), strict=True)
    for fused, same, exact in found:
        assert relative_error(fused, exact) <= max(2 * relative_error(same, exact), 2e-6) < 1e-3
    assert fast.last_backend.name == ("cpu" if backend == "cpu" else "reference")


@pytest.mark.parametrize("backend", FUSED)
@pytest.mark.parametrize("settings", [SUDOKU, AWKWARD, ONE_HEAD])
def test_states_and_gradients_are_the_references(backend, settings):
    assert_as_the_reference(backend, settings)


@pytest.mark.parametrize("name", [each.name for each in library.supported()])
def test_so_they_are_on_every_instruction_set(name, monkeypatch):
    monkeypatch.setenv(library.VARIABLE, name)
    monkeypatch.setitem(globals(), "DEVICE", torch.device("cpu"))
    monkeypatch.setattr("support.DEVICE", torch.device("cpu"))
    assert_as_the_reference("cpu", AWKWARD)


def test_no_result_depends_on_the_threads_or_on_the_rest_of_the_batch():
    fast, before = path_fast.Thinker(**AWKWARD), torch.get_num_threads()
    c, found = tokens_for(fast, 5).cpu(), []
    for threads in (1, 3, before):
        torch.set_num_threads(threads)
        found.append(results(fast, c))
    assert all(map(torch.equal, found[0], found[1]))
    with torch.no_grad():
        assert torch.equal(fast(c[3:4]).state.y, found[0][0][3:4])
        assert fast(c[:0]).logits.shape == (0, 35, 11)


def test_only_regions_and_the_table_join_cells():
    fast = path_fast.Thinker(**AWKWARD | {"neighbours": False}).requires_grad_(False)
    fast.L_level.table.zero_()[0, [0, 9]] = 1
    (c := torch.randn(1, 35, 96))[:, :, 0] = 0
    c[0, [9, 20], 0] = 2 * REGION_STEP
    (changed := c.clone())[0, 0, 1:] += 1
    moved = (fast(c).logits != fast(changed).logits).any(2)[0]
    assert moved.nonzero().flatten().tolist() == [0, 9, 20]


def test_it_compiles_whole_and_exports():
    fast = path_fast.Thinker(**AWKWARD)
    c = tokens_for(fast).cpu().requires_grad_()
    outputs = [each(c).logits for each in (fast, torch.compile(fast, fullgraph=True, backend="aot_eager"))]
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), c) for each in outputs))
    torch.testing.assert_close(
        torch.export.export(fast, (c.detach(),)).module()(c).logits, outputs[0], atol=1e-4, rtol=0
    )


def test_its_flops_are_those_of_the_reference_less_the_tables_zeros():
    plain = path_fast.reference.Thinker(**AWKWARD | {"regions": 0})
    plain.L_level.table.data.fill_(1)
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        plain.think(torch.zeros(1, 35, 96))
    assert supervision_step_flops(plain, 35) == counter.get_total_flops()
    plain.L_level.table.data[:, 0] = 0
    assert supervision_step_flops(plain, 35) == counter.get_total_flops() - 6 * 2 * 4 * 19 * 96


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"board": None}, "board"),
        ({"hidden_size": 72}, "multiple of 16"),
        ({"h_layers": 2}, "no h_layers"),
        ({"regions": -1}, "regions"),
    ],
)
def test_settings_that_do_not_fit_are_named(changes, message):
    with pytest.raises(ValueError, match=message):
        path_fast.Thinker(**SUDOKU | changes)


def test_another_board_is_refused():
    with pytest.raises(ValueError, match="groups are of 81 tokens, got 82"):
        path_fast.Thinker(**SUDOKU)(torch.zeros(1, 82, 144))


@pytest.mark.gpu
def test_on_a_gpu_it_thinks_in_a_graph():
    fast, plain = pair("auto", **AWKWARD)
    with torch.no_grad():
        for c in (tokens_for(fast) for _ in range(3)):
            torch.testing.assert_close(fast(c).logits, plain(c).logits, atol=1e-3, rtol=0)
    assert fast.last_backend.name == "graphed"
