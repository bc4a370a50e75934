import copy
import gc
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import DEVICE, DTYPE, assert_matches, randn

import path_fast
from path_fast.engine.backends.gpu import graphs, recursion

pytestmark = pytest.mark.gpu


@pytest.fixture
def thinker():
    with torch.no_grad():
        yield path_fast.Thinker(h_cycles=2, l_cycles=2, n_sup=1).to(DEVICE, DTYPE).requires_grad_(False)


def ungraphed(thinker):
    twin = copy.deepcopy(thinker)
    twin.graphs = False
    return twin


def held():
    """Bytes that tensors have asked for, and bytes that PyTorch cannot give back to the card."""
    gc.collect()
    torch.cuda.empty_cache()
    return torch.cuda.memory_stats()["requested_bytes.all.current"], torch.cuda.memory_reserved()


def test_changing_batches_give_what_direct_launches_give(thinker):
    direct = ungraphed(thinker)
    for batch in (1, 7, 768, 7, 37, 38, 1):
        c = randn(batch, 81, 512)
        assert torch.equal(thinker(c).logits, direct(c).logits)
    assert len(graphs._caches[thinker].workspaces) == 4


def test_a_think_is_one_graph_launch_without_a_sync(thinker):
    c = randn(7, 81, 512)
    thinker(c, n_sup=16)
    with torch.profiler.profile() as profile:
        torch.cuda.set_sync_debug_mode("error")
        try:
            thinker(c, n_sup=16)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    names = [event.name for event in profile.events()]
    assert sum(name.startswith("cudaGraphLaunch") for name in names) == 1
    assert sum("LaunchKernel" in name for name in names) < 10  # the copies in and out, and the head


def test_the_cache_is_bounded_and_can_be_emptied(thinker):
    thinker(randn(1, 81, 512))
    thinker.release_graphs()
    before = held()[0]
    for batch in range(12, 0, -1):
        thinker(randn(batch, 81, 512))
    assert len(graphs._caches[thinker].workspaces) == 8
    thinker.release_graphs()
    assert held()[0] == before


def test_ten_thousand_calls_at_changing_batches_keep_memory_flat(thinker):
    dice, inputs, marks = random.Random(0), randn(300, 81, 512), []
    sizes = [dice.randint(1, 300) for _ in range(24)]
    # Nearly every call is a replay, but the sizes in use drift, so workspaces also come and go.
    batches = [dice.choice(sizes[call // 50 : call // 50 + 5]) for call in range(1000)]
    for _ in range(10):
        for batch in batches:
            thinker(inputs[:batch])
        marks.append(held())
    (requested, reserved), (last_requested, last_reserved) = marks[1], marks[-1]
    assert last_requested == requested
    assert last_reserved <= 1.1 * reserved  # captures may cut up the pool's blocks differently
    assert torch.equal(thinker(inputs[:batch]).state.y, ungraphed(thinker)(inputs[:batch]).state.y)


@pytest.mark.parametrize("where", ["buffers", "first run", "capture"])
def test_it_recovers_from_running_out_of_memory(thinker, where, monkeypatch):
    c, direct, stream = randn(3, 81, 512), ungraphed(thinker), torch.cuda.current_stream()
    expected, beyond = direct(c).logits, 2 * torch.cuda.get_device_properties(DEVICE).total_memory
    thinker(c)
    thinker.release_graphs()
    before = held()[0]
    thinker(c[:2])

    def greedy(*args, gate=recursion.gate):
        if torch.cuda.is_current_stream_capturing() == (where == "capture"):
            torch.empty(beyond, dtype=torch.uint8, device=DEVICE)
        return gate(*args)

    with monkeypatch.context() as patch:
        patch.setattr(recursion, "gate", greedy)
        with pytest.raises(torch.OutOfMemoryError):
            thinker(c[:1].expand(beyond // c[0].nbytes, -1, -1) if where == "buffers" else c)
    assert torch.cuda.current_stream() == stream
    assert held()[0] == before
    assert all(torch.equal(thinker(c).logits, expected) for _ in range(2))
    torch.randn(1, device=DEVICE)  # it raises if the generator still takes a capture to be under way


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_thinker_on_another_gpu_leaves_the_current_one_alone(thinker):
    c = randn(2, 81, 512).to("cuda:1")
    first, replayed = (thinker.to("cuda:1")(c).logits for _ in range(2))
    assert torch.cuda.current_device() == 0
    assert torch.equal(first, replayed)


def test_threads_and_streams_share_one_thinker(thinker):
    inputs = [randn(batch, 81, 512) for batch in (3, 3, 5, 3) * 4]
    expected = [thinker(c).logits for c in inputs]
    torch.cuda.synchronize()

    def think(c):
        with torch.cuda.stream(torch.cuda.Stream()):
            return thinker(c).logits.cpu()

    with ThreadPoolExecutor(4) as pool:
        assert all(torch.equal(got, want.cpu()) for got, want in zip(pool.map(think, inputs), expected, strict=True))


def test_inference_mode_may_come_and_go(thinker):
    c = randn(2, 81, 512)
    with torch.inference_mode():
        inside = thinker(c).logits
    assert torch.equal(thinker(c).logits, inside)


def test_it_can_be_part_of_the_callers_graph(thinker):
    c, graph = randn(2, 81, 512), torch.cuda.CUDAGraph()
    thinker(c)
    with torch.cuda.graph(graph):
        logits = thinker(c).logits
    c.copy_(randn(2, 81, 512))
    graph.replay()
    assert torch.equal(logits, thinker(c).logits)


@pytest.mark.parametrize("attention", ["triton", "sdpa"])
def test_the_attention_can_be_chosen(thinker, attention):
    thinker.attention, plain, c = attention, ungraphed(thinker), randn(3, 81, 512)
    plain.backend = "reference"
    thinker(c)
    assert_matches(thinker(c).state.y, lambda plain, c: plain(c).state.y, plain, c)


def test_a_slower_path_is_never_silent(thinker):
    with pytest.warns(path_fast.SlowPathWarning, match="no kernels for torch.float64"):
        thinker(randn(1, 9, 512, dtype=torch.float64))


def test_every_replay_has_new_noise_and_a_seed_repeats_it():
    thinker = path_fast.Thinker(h_cycles=1, n_sup=1, step_size=0.95, noise_scale=0.01).to(DEVICE).requires_grad_(False)
    c = randn(2, 81, 512)
    torch.manual_seed(1)
    direct, first, second = (thinker(c).state.y for _ in range(3))
    torch.manual_seed(1)
    assert torch.equal(thinker(c).state.y, direct)
    assert not torch.equal(first, second)


def test_a_compiled_training_step_can_be_captured():
    thinker, c = path_fast.Thinker(h_cycles=2, l_cycles=2, n_sup=1, graphs=False).to(DEVICE), randn(2, 81, 512)
    compiled, graph, stream = torch.compile(thinker, fullgraph=True), torch.cuda.CUDAGraph(), torch.cuda.Stream()

    def step():
        return torch.autograd.grad(compiled(c).logits.sum(), list(thinker.parameters()))

    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        direct = step()
    with torch.cuda.graph(graph, stream=stream):
        replayed = step()
    graph.replay()
    assert all(map(torch.equal, direct, replayed))
