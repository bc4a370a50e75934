"""A think beside each peer, in each precision."""

import functools
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import path_fast
from bench.speed.cpu import peers
from bench.speed.cpu.conftest import Contender
from bench.speed.cpu.memory import with_peak_mib
from path_fast.engine.core import core_of
from path_fast.engine.self_check import relative_error
from path_fast.kernels.cpu import library
from path_fast.kernels.cpu.thinker import Network

CASES = {  # batch, tokens, supervision steps, turns, settings
    "1 × 81": (1, 81, 4, 9, {}),
    "16 × 81": (16, 81, 1, 3, {}),
    "1 × 916": (1, 916, 1, 5, {}),
    "1 × 81, MLP-T": (1, 81, 2, 5, {"mlp_t_tokens": 81}),
    "1 × 81, width 96": (1, 81, 16, 5, {"hidden_size": 96, "num_heads": 3}),
    "16 × 81, width 96": (16, 81, 2, 5, {"hidden_size": 96, "num_heads": 3}),
}


def recursion(network, c, y, z, n_sup):
    """The reference's loop, on tensors or on arrays."""
    for _ in range(3 * n_sup):
        drive = y + c
        for _ in range(6):
            z = network(z, drive)
        y = network(y, z)
    return y


@pytest.mark.parametrize("case", CASES)
def test_think(in_turns, tmp_path, case, quick):
    batch, tokens, n_sup, turns, settings = CASES[case]
    plain = path_fast.reference.Thinker(**settings).requires_grad_(False)
    if not settings:
        plain.load_state_dict(path_fast.load_pipeline("cpu", name="sudoku-path").thinker.state_dict())
    c = torch.randn(batch, tokens, plain.hidden_size)
    start, network, samples = [part.contiguous() for part in plain.initial_state(c)], peers.OneCall(plain, c), []
    with network.register_forward_pre_hook(lambda _, given: samples.append(given)):
        recursion(network, c, *start, 1)
    exact, contenders = network(*samples[0]), {}

    in_pytorch = peers.in_pytorch(network, int8=True, tuned=batch == 1 and not settings and not quick)
    for peer in itertools.chain(in_pytorch, peers.exported(network, samples[::3], tmp_path, int8=True)):
        given = [peer.taking(tensor) for tensor in (c, *start, *samples[0])]
        (loaded, out), mib = with_peak_mib(lambda peer=peer, given=given: (loaded := peer.load(), loaded(*given[3:])))
        loaded(*given[3:])
        error = float(f"{relative_error(torch.as_tensor(out), exact):.1e}")
        facts = {"error": error, "peak_mib": None if peer.compiles else mib, "precision": peer.precision}
        contenders[peer.name] = Contender(functools.partial(recursion, loaded, *given[:3], n_sup), facts)

    def ours(precision):
        fast = path_fast.Thinker(**settings, backend="cpu", precision=precision).requires_grad_(False)
        fast.load_state_dict(plain.state_dict())
        return fast, fast(c, n_sup=1, h_cycles=1, l_cycles=1).state.z

    for precision in (*peers.precisions(), "int8"):
        with ThreadPoolExecutor(1) as fresh:  # a thread keeps its working memory, which has to count each time
            (fast, out), mib = with_peak_mib(lambda precision=precision: fresh.submit(ours, precision).result())
        facts = {"error": float(f"{relative_error(out, exact):.1e}"), "peak_mib": mib, "precision": precision}
        contenders[f"path_fast, {precision}"] = Contender(functools.partial(fast, c, n_sup=n_sup), facts)
        assert fast.last_backend == ("cpu", f"{library.current().name} kernels in {precision}")

    flops = Network(*core_of(plain.L_level, plain.rope_tables(c))).flops(c, 21 * n_sup).total()
    in_turns(f"think, {case}, {42 * n_sup} blocks", contenders, turns, flops)
