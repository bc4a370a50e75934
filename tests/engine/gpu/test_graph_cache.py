"""The Python around CUDA graphs, against a stand-in for `torch.cuda`. test_graphs.py has the real ones."""

import gc
import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from support import ON_GPU, pair, randn

from path_fast.engine.backends.gpu import graphs
from path_fast.engine.backends.gpu.graphs import GraphCache, capture

pytestmark = pytest.mark.skipif(ON_GPU, reason="real graphs run here")

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def cuda(monkeypatch):
    """As in PyTorch, a capture that fails to end leaves its stream current."""
    state, pools = SimpleNamespace(stream=Mock(), ends=True, graphs=[]), itertools.count()

    @contextmanager
    def on_stream(stream):
        before, state.stream = state.stream, stream
        try:
            yield
        finally:
            state.stream = before

    @contextmanager
    def capturing(graph, pool, stream, capture_error_mode):
        graph.pool.return_value, graph.stream = next(pools) if pool is None else pool, stream
        state.graphs.append(graph)
        before, state.stream = state.stream, stream
        yield
        if not state.ends:
            raise RuntimeError("the capture was invalidated")
        state.stream = before

    stand_ins = {"stream": on_stream, "graph": capturing, "current_stream": lambda: state.stream}
    stand_ins |= {"CUDAGraph": Mock, "Stream": lambda _, priority: Mock(), "device": nullcontext}
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    return state


def borrow(cache, size):
    return cache.borrow(CPU, size, lambda: torch.zeros(size))


def use(cache, size, work=lambda: None):
    with borrow(cache, size) as workspace:
        cache.run(workspace, "work", work)
        return workspace.graphs["work"]


def test_no_garbage_is_collected_during_a_capture():
    collecting = []
    capture(lambda: collecting.append(gc.isenabled()), Mock())
    assert (collecting, gc.isenabled()) == ([False], True)


def test_a_failed_capture_leaves_nothing_behind(cuda):
    cache, stream, cuda.ends = GraphCache(2), cuda.stream, False
    with pytest.raises(RuntimeError, match="invalidated"):
        use(cache, 1)
    assert (cuda.stream, gc.isenabled()) == (stream, True)
    cuda.graphs[0].reset.assert_called_once()
    cuda.ends = True
    assert use(cache, 1) is use(cache, 1) is cuda.graphs[1]


def test_graphs_share_a_stream_only_if_they_share_a_pool():
    cache = GraphCache(2)
    first, second, foreign = use(cache, 1), use(cache, 2), use(GraphCache(2), 1)
    assert first.pool() == second.pool() != foreign.pool()
    assert first.stream is second.stream is not foreign.stream


@pytest.mark.parametrize("runs", [0, 1], ids=["in the first run", "in the capture"])
def test_running_out_of_memory_empties_the_cache(runs):
    cache = GraphCache(2)
    use(cache, 1)
    with pytest.raises(torch.OutOfMemoryError):
        use(cache, 2, Mock(side_effect=[*[None] * runs, torch.OutOfMemoryError()]))
    assert not cache.workspaces
    assert use(cache, 2) is use(cache, 2)


def test_a_pool_serves_few_growing_shapes_and_any_number_of_others():
    cache = GraphCache(3)
    pools = [use(cache, size).pool() for size in range(1, 13)]
    assert max(map(pools.count, pools)) == 3
    assert {use(cache, size).pool() for size in (*range(1, 13), *range(1, 13))} == {pools[-1]}
    assert len(cache.workspaces) == 3


def test_borrowers_who_overlap_keep_their_own_buffers_and_graphs():
    """As two `trace`s of one pipeline do."""
    cache = GraphCache(1)
    with borrow(cache, 1) as first, borrow(cache, 1) as second, borrow(cache, 2) as third:
        cache.shrink(0)
        cache.run(first, "work", lambda: None)
        assert first.buffers is not second.buffers
        assert [len(each.graphs) for each in (first, second, third)] == [1, 0, 0]
    assert use(cache, 1) is first.graphs["work"]


def test_a_suspended_borrower_blocks_nobody_and_may_end_on_another_thread():
    def trace():
        with borrow(cache, 1):
            yield

    cache, suspended = GraphCache(2), trace()
    next(suspended)
    with ThreadPoolExecutor(1) as thread:
        try:
            thread.submit(use, cache, 1).result(timeout=10)
            thread.submit(suspended.close).result(timeout=10)
        finally:
            suspended.close()
    assert not any(workspace.lent for workspace in cache.workspaces.values())


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, in Triton's interpreter
@torch.no_grad()
def test_the_thinkers_buffers_carry_nothing_from_one_call_to_the_next(monkeypatch):
    monkeypatch.setattr(graphs, "capture", lambda work, *_: Mock(replay=work))
    monkeypatch.setattr("path_fast.engine.backends.gpu.graphed.padded_batch", lambda _: 3)
    thinker, c = pair(hidden_size=64, num_heads=2, num_layers=1)[0].requires_grad_(False), randn(2, 9, 64)
    thinker.graphs, spoilt = False, torch.full_like(randn(3, 9, 64), torch.nan)
    expected = thinker(c, (c, c), 1, 1, 1).state
    monkeypatch.setattr("path_fast.engine.backends.gpu.may_graph", lambda *_: True)
    with torch.inference_mode():
        first = thinker(spoilt, (spoilt, spoilt), 1, 1, 1).state
    assert all(map(torch.equal, thinker(c, (c, c), 1, 1, 1).state, expected))
    assert first.y.isnan().all()
    assert [len(workspace.graphs) for workspace in graphs._caches[thinker].workspaces.values()] == [1]
