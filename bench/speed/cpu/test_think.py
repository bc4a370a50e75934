"""A think beside eager PyTorch, torch.compile with freezing, ONNX Runtime and OpenVINO."""

import copy
import functools
import warnings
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
    "16 × 81": (16, 81, 1, 5, {}),
    "1 × 916": (1, 916, 1, 7, {}),
    "1 × 81, MLP-T": (1, 81, 4, 5, {"mlp_t_tokens": 81}),
    "1 × 81, width 96": (1, 81, 16, 9, {"hidden_size": 96, "num_heads": 3}),
    "16 × 81, width 96": (16, 81, 2, 9, {"hidden_size": 96, "num_heads": 3}),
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
def test_think(in_turns, tmp_path, case):
    batch, tokens, n_sup, turns, settings = CASES[case]
    plain = path_fast.reference.Thinker(**settings).requires_grad_(False)
    if not settings:
        plain.load_state_dict(path_fast.load_pipeline("cpu", name="sudoku-path").thinker.state_dict())
    c = torch.randn(batch, tokens, plain.hidden_size)
    start, network, samples = [part.contiguous() for part in plain.initial_state(c)], peers.OneCall(plain, c), []
    with network.register_forward_pre_hook(lambda _, given: samples.append(given)):
        recursion(network, c, *start, 1)
    exact, contenders = network(*samples[0]), {}

    def enter(name, load, inputs, memory=True):
        """With the error of one call of the network, and what loading it and calling it add to the process."""
        given = [inputs(tensor) for tensor in (c, *start, *samples[0])]
        (loaded, out), mib = with_peak_mib(lambda: (loaded := load(), loaded(*given[3:])))
        loaded(*given[3:])
        facts = {
            "error": float(f"{relative_error(torch.as_tensor(out), exact):.1e}"),
            "peak_mib": mib if memory else None,
        }
        facts["precision"] = "int8" if "int8" in name else "fp32"
        contenders[name] = Contender(functools.partial(recursion, loaded, *given[:3], n_sup), facts)

    enter("eager", lambda: copy.deepcopy(network), torch.as_tensor)
    with torch._inductor.config.patch(freezing=True):
        compiled = torch.compile(copy.deepcopy(network), fullgraph=True, dynamic=False)
        enter("torch.compile", lambda: compiled, torch.as_tensor, memory=False)  # that would count the compiler's
    if peers.missing():
        warnings.warn(
            f"ONNX Runtime and OpenVINO are left out: {peers.missing()} come with the peers extra", stacklevel=1
        )
    else:
        for name, load in peers.peers(network, samples[::3], tmp_path):
            enter(name, load, torch.Tensor.numpy)

    def ours(precision):
        fast = path_fast.Thinker(**settings, backend="cpu", precision=precision).requires_grad_(False)
        fast.load_state_dict(plain.state_dict())
        return fast, fast(c, n_sup=1, h_cycles=1, l_cycles=1).state.z

    for precision in ("fp32", "int8", *["bf16"] * library.current().instruction_set.has_bf16):
        with ThreadPoolExecutor(1) as fresh:  # a thread keeps its working memory, which has to count each time
            (fast, out), mib = with_peak_mib(lambda precision=precision: fresh.submit(ours, precision).result())
        facts = {"error": float(f"{relative_error(out, exact):.1e}"), "peak_mib": mib, "precision": precision}
        contenders[f"path_fast, {precision}"] = Contender(functools.partial(fast, c, n_sup=n_sup), facts)
        assert fast.last_backend == ("cpu", f"{library.current().name} kernels in {precision}")

    flops = Network(*core_of(plain.L_level, plain.rope_tables(c))).flops(c, 21 * n_sup).total()
    in_turns(f"think, {case}, {42 * n_sup} blocks", contenders, turns, flops)
