"""The judge and the code encoder on the CPU's kernels."""

import copy
import functools

import pytest
import torch
from torch import nn

import path_fast
from path_fast.engine.backends.cpu.classifiers import classify_codes
from path_fast.engine.self_check import relative_error
from path_fast.kernels.cpu import library, timing
from path_fast.reference.code_encoder import CodeEncoder
from path_fast.tasks import sudoku

pytestmark = pytest.mark.usefixtures("poisoned")

WINOGRAD_ERROR = 3e-6


def counted(work, *inputs):
    """The result, and how often the kernels classified for it."""
    with timing.recording() as recorded:
        return work(*inputs), recorded.calls["reading cells"]


@torch.no_grad()
def assert_follows_pytorch(judge, calls):
    cells = torch.rand(41, 1, 16, 16)
    logits, made = counted(judge, cells)
    assert made == calls
    assert relative_error(logits, copy.deepcopy(judge).double()(cells.double())) < WINOGRAD_ERROR


def test_the_judge(instruction_set):
    assert_follows_pytorch(sudoku.load_judge(), 1)


CHANGES = {
    "a weight": (lambda layers: layers[3].weight.data.neg_(), 1),
    "a running mean": (lambda layers: layers[4].running_mean.add_(1), 1),
    "an eps": (lambda layers: setattr(layers[1], "eps", 0.5), 1),
    "a hook": (lambda layers: layers[0].register_forward_hook(lambda _, __, out: -out), 0),
    "an activation": (lambda layers: layers.__setitem__(2, nn.GELU()), 0),
    "a padding": (lambda layers: setattr(layers[3], "padding_mode", "reflect"), 0),
    "a norm that trains": (lambda layers: layers[1].train(), 0),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_judge_follows_a_change_of(change):
    judge, (make, calls) = sudoku.load_judge(), CHANGES[change]
    assert_follows_pytorch(judge, 1)
    make(judge.layers)
    assert_follows_pytorch(judge, calls)


def test_the_judge_still_has_a_gradient():
    assert sudoku.load_judge()(torch.rand(2, 1, 16, 16)).requires_grad


def test_the_judge_warns_without_the_engine(monkeypatch):
    monkeypatch.setenv(library.VARIABLE, "none")
    with pytest.warns(path_fast.SlowPathWarning, match="plain PyTorch"):
        assert_follows_pytorch(sudoku.load_judge(), 0)


@torch.no_grad()
def test_a_cell_is_judged_alike_in_any_batch(threads):
    judge, cells = sudoku.load_judge(), torch.rand(77, 1, 16, 16)
    cells[5] = torch.nan
    together = judge(cells)
    threads(3)
    assert torch.equal(torch.cat([judge(part) for part in cells[6:].split([1, 3, 67])]), together[6:])
    assert judge(cells[:0]).shape == (0, 9)


@pytest.mark.parametrize(
    ("channels", "side", "widths"), [(1, 16, (32, 64, 64)), (3, 7, (20, 33)), (4, 27, (8, 16, 8)), (3, 4, (32,))]
)
@torch.no_grad()
def test_a_code_encoder(instruction_set, channels, side, widths):
    encoder, cells = CodeEncoder(channels, 2 * side, 16, 2, widths, 5, grounds=3), torch.rand(23, channels, side, side)
    logits, calls = counted(functools.partial(classify_codes, encoder), cells)
    assert calls == 1
    assert relative_error(logits, copy.deepcopy(encoder).double().classify(cells.double())) < WINOGRAD_ERROR
    with pytest.raises(ValueError, match="a layer of"):
        classify_codes(encoder, torch.rand(1, channels, 2 * side, side))


@torch.no_grad()
def test_a_denoiser_reads_each_puzzle_as_if_it_were_alone():
    pipe, puzzles, t = path_fast.load_pipeline("cpu"), torch.rand(3, 1, 144, 144), torch.tensor([0])
    puzzles[1, :, :64] = 0
    exact = copy.deepcopy(pipe.steering.encoder).double()
    with pipe._denoiser(3) as denoiser:
        (logits, grounds), calls = counted(denoiser.read, puzzles)
        tokens, more_calls = counted(denoiser.encode, puzzles, puzzles, t)
        assert torch.equal(torch.cat([denoiser.read(each)[0] for each in puzzles.split(1)]), logits)
    assert (calls, more_calls) == (1, 1)
    assert relative_error(logits, exact.read(puzzles.double())[0]) < WINOGRAD_ERROR
    assert torch.equal(grounds, exact.read(puzzles.double())[1])
    assert relative_error(tokens, exact(puzzles.double(), puzzles, t)) < 1e-5
