"""csrc/cuda/resident.cu on a GPU, for what the emulator cannot show: memory order, graphs and a shared card."""

import pytest
import torch
from resident import assert_thinks_as_the_reference, think
from support import DEVICE, randn

from path_fast import reference
from path_fast.engine.backends.gpu.graphs import capture, capture_stream
from path_fast.engine.backends.gpu.layout import core_of
from path_fast.engine.backends.gpu.plan import can_reside

pytestmark = [pytest.mark.hopper, pytest.mark.usefixtures("poisoned")]


@pytest.fixture
def thinker():
    thinker = reference.Thinker().to(DEVICE, torch.bfloat16).requires_grad_(False)
    if not can_reside(core_of(thinker.L_level, thinker.rope_tables(randn(1, 81, 512))), DEVICE):
        pytest.skip("needs 132 multiprocessors")
    return thinker


@pytest.mark.parametrize("shape", [(1, 81), (2, 64), (3, 1), (16, 81), (37, 97), (1, 144), (1, 266), (2, 916)], ids=str)
def test_it_matches_the_reference(thinker, shape):
    assert_thinks_as_the_reference(thinker, randn(3, *shape, 512), 2, 2)


@pytest.mark.parametrize("batch", [1, 5])
def test_a_graph_of_a_whole_think_always_gives_the_same_bits(thinker, batch):
    """The recursion is chaotic, so one stale read in 672 blocks would show."""
    inputs = randn(3, batch, 81, 512)
    expected, out = think(thinker, inputs), torch.empty_like(inputs[1:])
    graph = capture(lambda: out.copy_(think(thinker, inputs)), capture_stream(DEVICE))
    for _ in range(50):
        out.zero_()
        graph.replay()
        assert torch.equal(out, expected)


def test_it_shares_the_gpu_with_its_twin_and_with_other_work(thinker):
    inputs, matrix = randn(3, 1, 81, 512), randn(4096, 4096)
    expected, streams, states = think(thinker, inputs), [torch.cuda.Stream() for _ in range(3)], []
    torch.cuda.synchronize()
    for _ in range(10):
        with torch.cuda.stream(streams[0]):
            torch.linalg.matrix_power(matrix, 15)
        for stream in streams[1:]:
            with torch.cuda.stream(stream):
                states.append(think(thinker, inputs))
    torch.cuda.synchronize()
    assert all(torch.equal(state, expected) for state in states)
