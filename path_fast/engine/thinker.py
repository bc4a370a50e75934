"""The fast Thinker: the reference, with its rounds handed to a backend."""

from typing import Any

import torch
from torch import Tensor

from .. import reference
from ..reference import State
from ..reference.blocks import Linear, inner_size
from .backends import BACKENDS, Backend, Choice, Options, Request, Sizes, choose, shape_of
from .backends.interface import Use, Work
from .bypass import bypassed, bypassed_in_network
from .session import Heads, Session


class Thinker(reference.Thinker):
    """A drop-in for `path_fast.reference.Thinker`: same arguments, same call, same state dict.

    Five more keywords, which are also attributes that may be changed at any time, say how it runs:

    - `backend`: "auto" takes the fastest of "cuda", "triton", "cpu" and "reference"; naming one insists on it.
    - `precision`: on a CPU, "int8" or "bf16" runs the products of the rounds that carry no gradient in that format.
      It changes results, and "fp32" does not. None follows the input's dtype, unless a stored model has set the
      attribute `cpu_precision` as its own default. A Thinker with `groups` has only fp32 there.
    - `graphs`: on a GPU, False launches every kernel from Python, so that a profiler shows the NVTX ranges around them.
    - `attention`: on a GPU, "triton", "sdpa" or "flash" (flash-attn); None takes the one in the tuning table.
    - `fp8`: on a Hopper GPU, "mlp" or "all" runs those products in FP8 in the rounds that carry no gradient.

    `last_backend` tells what the latest call ran on, and why. Under `torch.compile`, graphs are left to the compiler.
    """

    def __init__(
        self,
        hidden_size: int = 512,
        num_heads: int = 8,
        num_layers: int = 2,
        h_cycles: int = 3,
        l_cycles: int = 6,
        n_sup: int = 16,
        out_features: int = 11,
        *,
        backend: str = "auto",
        graphs: bool = True,
        attention: str | None = None,
        fp8: str | None = None,
        precision: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(hidden_size, num_heads, num_layers, h_cycles, l_cycles, n_sup, out_features, **options)
        self.backend, self.graphs, self.attention, self.fp8, self.precision = backend, graphs, attention, fp8, precision
        self.cpu_precision: str | None = None
        self.last_backend: Choice | None = None
        self._sizes = (hidden_size, self.head_dim, inner_size(hidden_size, self.config["expansion"]), self.mlp_t_tokens)
        self._options().check()

    def release_graphs(self) -> None:
        """Give back the GPU memory that cached graphs hold. Later calls capture them again."""
        for backend in BACKENDS.values():
            backend.release(self)

    def _recurse(self, c: Tensor, state: State, rounds: int, l_cycles: int) -> State:
        backend = self._choose(c, options := self._options())
        return backend.rounds(self, c, state, rounds, l_cycles, options) if rounds else state

    def _last_round(self, c: Tensor, state: State, l_cycles: int) -> State:
        return self._choose(c, options := self._options(), "last_round").last_round(self, c, state, l_cycles, options)

    def _options(self) -> Options:
        return Options(self.backend, self.graphs, self.attention, self.fp8, self.precision, self.cpu_precision)

    def _choose(self, c: Tensor, options: Options, use: Use = "rounds") -> Backend:
        unsupported = bypassed_in_network(self.L_level, "L_level")
        if self.H_level is not None:
            unsupported = unsupported or bypassed_in_network(self.H_level, "H_level")
        work: Work = "groups" if self.groups else "think"
        choice = choose(Request(work, options, c.device, c.dtype, Sizes(*self._sizes), use, shape_of(c)), unsupported)
        self.last_backend = choice  # only to be shown: another thread may replace it at any time
        return BACKENDS[choice.name if choice.name == "reference" or c.shape[0] else "reference"]


def open_session(thinker: reference.Thinker, like: Tensor, heads: Heads) -> Session:
    """A backend's own does not call the Thinker, so a subclass, a hook or autocast gets the plain one, which does."""
    like = like.new_empty(1, *like.shape[1:])
    thinker._check_input(like, None)
    if type(thinker) is not Thinker or type(thinker.lm_head) is not Linear or torch.is_autocast_enabled("cpu"):
        return Session(thinker, like, heads)
    modules = (each for each in (thinker, heads.dead_end) if isinstance(each, torch.nn.Module))
    if any(bypassed(each, "thinker", lambda *_: True) for each in modules):
        return Session(thinker, like, heads)
    return thinker._choose(like, options := thinker._options()).session(thinker, like, heads, options)
