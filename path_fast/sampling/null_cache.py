"""Thoughts about the null branch of guidance, kept on disk. No puzzle enters them, so one serves every later process.

A file is named by a hash of all that the thought depends on: the input, the state, every weight, the depth and the
kernels. So none can be stale, and any can be deleted.
"""

import warnings
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import safetensors.torch
import torch
import xxhash
from torch import Tensor

from .._files import cache_folder, writing
from ..engine import SlowPathWarning, Thinker
from ..engine.bypass import bypassed
from ..engine.core import core_of
from ..kernels.cpu import library
from ..reference import State, ThinkerOutput

FOLDER = "null-branch-v1"
MOST_FILES = 256  # the least recently used go. One of the paper's size takes 332 kB
LEAST_FLOPS = 1e10  # a shorter think is not worth a file


def think_once(thinker: Thinker, c: Tensor, state: State | None = None, n_sup: int | None = None) -> ThinkerOutput:
    """As `thinker(c, state, n_sup)` without a gradient."""
    n_sup = n_sup or thinker.n_sup
    if (key := _key(thinker, c, state, n_sup)) is None:
        return thinker(c, state, n_sup)
    file = cache_folder(FOLDER) / f"{key}.safetensors"
    if (kept := _read(file)) is not None:
        with torch.autocast("cpu", enabled=False):
            return ThinkerOutput(thinker.lm_head(kept.y), kept, n_sup)
    thought = thinker(c, state, n_sup)
    _write(file, thought.state)
    return thought


def _key(thinker: Thinker, c: Tensor, state: State | None, n_sup: int) -> str | None:
    """None for a think that is short, random, or not wholly the CPU engine's."""
    networks = [thinker.L_level, thinker.H_level or thinker.L_level]
    calls = n_sup * thinker.h_cycles * (thinker.l_cycles + 1)
    flops = 2 * calls * c.shape[1] * sum(weight.numel() for weight in thinker.L_level.parameters())
    if (
        not c.is_cpu
        or len(c) != 1
        or thinker.groups
        or flops < LEAST_FLOPS
        or type(thinker) is not Thinker
        or torch.is_autocast_enabled("cpu")
    ):
        return None
    options = thinker._options()
    if bypassed(thinker, "thinker", lambda *_: True) or thinker._choose(c, options).name != "cpu":
        return None
    cores = [core_of(network, thinker.rope_tables(c)) for network in networks]
    if thinker.random_start is not None or any(core.noise_scale for core in cores):
        return None
    own_y_weights = [] if thinker.H_level is None else cores[1].weights
    tensors = (
        c,
        *(state or thinker.initial_state(c)),
        *(thinker.rope_tables(c) or ()),
        *cores[0].weights,
        *own_y_weights,
    )
    rules = [(len(core.weights), core.eps, core.step_size) for core in cores]
    precision = options.precision_on_cpu()
    settings = (n_sup, thinker.h_cycles, thinker.l_cycles, rules, precision, library.current().digest)
    return xxhash.xxh3_128_hexdigest(_digest_of(tensors) + repr(settings).encode())


def _read(file: Path) -> State | None:
    """A missing or damaged file only means thinking again."""
    with suppress(OSError, KeyError, safetensors.SafetensorError):
        stored = safetensors.torch.load(file.read_bytes())
        if _digest_of(state := State(stored["y"], stored["z"])) == bytes(stored["digest"].tolist()):
            with suppress(OSError):
                file.touch()
            return state
    return None


def _write(file: Path, state: State) -> None:
    digest = torch.tensor(list(_digest_of(state)), dtype=torch.uint8)
    try:
        with writing(file) as staged:
            staged.write_bytes(safetensors.torch.save({**state._asdict(), "digest": digest}))
    except OSError as error:
        advice = "PATH_FAST_CACHE names another folder"
        warnings.warn(
            f"the null branch cannot be kept for later solves ({error}); {advice}", SlowPathWarning, stacklevel=2
        )
        return
    with suppress(OSError):  # another process may be tidying too
        for old in sorted(file.parent.glob("*.safetensors"), key=lambda each: each.stat().st_mtime)[:-MOST_FILES]:
            old.unlink()


def _digest_of(tensors: Iterable[Tensor]) -> bytes:
    state = xxhash.xxh3_128()
    for tensor in tensors:
        state.update(f"{tensor.dtype}{tensor.shape}".encode())
        state.update(tensor.detach().contiguous().flatten().view(torch.uint8).numpy().data)
    return state.digest()
