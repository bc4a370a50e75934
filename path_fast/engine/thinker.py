"""The fast Thinker: the reference, with its gradient-free rounds on fused kernels inside a CUDA graph."""

import warnings
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .. import reference
from ..reference import State
from .backend import Backend, SlowPathWarning, check_settings, choose
from .graphs import GraphCache, addresses, padded_batch
from .ranges import span
from .self_check import check_once, noise

if TYPE_CHECKING:
    from .plan import Plan


class Thinker(reference.Thinker):
    """A drop-in for `path_fast.reference.Thinker`: same arguments, same call, same state dict.

    Three more keywords, which are also attributes that may be changed at any time, say how it runs:

    - `backend`: "auto" takes the fastest of "cuda", "triton" and "reference"; naming one insists on it.
    - `graphs`: False launches every kernel from Python, so that a profiler shows the NVTX ranges around them.
    - `attention`: "triton", "sdpa" or "flash" (flash-attn); None takes the one that was measured fastest.

    `last_backend` tells what the latest call ran on, and why.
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
    ) -> None:
        super().__init__(hidden_size, num_heads, num_layers, h_cycles, l_cycles, n_sup, out_features)
        check_settings(backend, attention)
        self.backend, self.graphs, self.attention = backend, graphs, attention
        self.last_backend: Backend | None = None
        self._cache: GraphCache[Tensor] = GraphCache(capacity=8)

    def release_graphs(self) -> None:
        """Give back the GPU memory that cached graphs hold. Later calls capture them again."""
        self._cache.shrink(0)

    @torch.compiler.disable
    def _recurse(self, c: Tensor, state: State, rounds: int, l_cycles: int) -> State:
        self.last_backend = choose(self.backend, c.device, c.dtype, self._unsupported())
        if self.last_backend.name == "reference" or rounds == 0 or len(c) == 0:
            return self._rounds(c, state, rounds, l_cycles)
        from .recursion import recurse

        batch = len(c)
        with span("think"), torch.cuda.device_of(c):
            capturing = c.is_cuda and torch.cuda.is_current_stream_capturing()
            shape = (padded_batch(batch), *c.shape[1:])
            plan = self._plan(self.last_backend.name, c, shape)
            if not capturing:
                self._check(plan, c)
            if capturing or not (c.is_cuda and self.graphs):
                c, y, z = (tensor.clone(memory_format=torch.contiguous_format) for tensor in (c, *state))
                recurse(self, plan, c, y, z, rounds, l_cycles)
                return State(y, z)

            with self._cache.borrow(c.device, (shape, c.dtype), lambda: c.new_zeros(3, *shape)) as buffers:
                for buffer, tensor in zip(buffers, (c, *state), strict=True):
                    buffer[:batch].copy_(tensor)
                self._cache.run(
                    (plan, rounds, l_cycles, addresses(self.L_level)),
                    lambda: recurse(self, plan, buffers[0], buffers[1], buffers[2], rounds, l_cycles),
                )
                return State(buffers[1, :batch].clone(), buffers[2, :batch].clone())

    def _needs_gradient(self, c: Tensor) -> bool:
        needed = super()._needs_gradient(c)
        if needed and c.is_cuda and self.backend != "reference" and not torch.compiler.is_compiling():
            message = (
                "gradients are on, so the Thinker's last round runs in plain PyTorch; torch.no_grad() fuses it too"
            )
            warnings.warn(message, SlowPathWarning, stacklevel=2)
        return needed

    def _unsupported(self) -> str | None:
        if self.head_dim not in (16, 32, 64, 128):
            return f"the kernels take heads of 16, 32, 64 or 128 channels, not {self.head_dim}"
        if self.hidden_size > 2048:
            return f"the kernels take widths up to 2048, not {self.hidden_size}"
        return None

    def _plan(self, backend: str, c: Tensor, shape: tuple[int, ...]) -> "Plan":
        from .plan import make_plan, portable_plan

        check_settings(backend, self.attention)
        plan = make_plan(backend, c.device, c.dtype, shape, self.head_dim)
        if self.attention == "triton" and isinstance(plan.attention, str):
            return plan._replace(
                attention=portable_plan(shape[0] * shape[1], shape[2], self.head_dim, c.dtype).attention
            )
        return plan._replace(attention=self.attention) if self.attention in ("sdpa", "flash") else plan

    def _check(self, plan: "Plan", like: Tensor) -> None:
        """One short round on three samples, through the very kernels that `plan` names."""
        from .recursion import recurse

        def run() -> tuple[Tensor, Tensor, Tensor]:
            c, y, z = noise(3, 3, *like.shape[1:], like=like)
            plain = self._rounds(c, State(y, z), 1, 1).y
            exact = self._rounds(c.double(), State(y.double(), z.double()), 1, 1).y
            recurse(self, plan, c, y, z, 1, 1)
            return y, plain, exact

        check_once("Thinker", (plan, like.device, like.dtype, like.shape[1:], self.head_dim), run)
