"""What every backend answers to."""

import functools
import importlib.util
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from ...reference import State, Thinker
from ...reference.blocks import Network, Rope
from ..core import Core, core_of
from ..denoiser import Denoiser
from ..errors import BackendError
from ..ranges import span
from ..session import Heads, Session

# A Thinker's transformer blocks; its blocks with groups; or the encoder, the adapter and the Painter.
Work = Literal["think", "groups", "paint"]
Use = Literal["rounds", "last_round", "update"]  # which of a backend's methods will think


class Options(NamedTuple):
    """How a model is to run. `path_fast.Thinker` describes the fields."""

    backend: str = "auto"
    graphs: bool = True
    attention: str | None = None
    fp8: str | None = None
    precision: str | None = None
    cpu_precision: str | None = None

    def precision_on_cpu(self) -> str | None:
        return self.precision or self.cpu_precision

    def check(self) -> "Options":
        for name, allowed in _ALLOWED.items():
            if (value := getattr(self, name)) not in allowed:
                raise ValueError(f"{name} must be one of {', '.join(map(str, allowed))}; got {value!r}")
        if self.attention == "flash" and importlib.util.find_spec("flash_attn") is None:
            raise BackendError("attention='flash' needs the flash-attn package, which is not installed")
        return self


_ALLOWED = {
    "backend": ("auto", "cpu", "cuda", "triton", "reference"),
    "attention": (None, "triton", "sdpa", "flash"),
    "fp8": (None, "mlp", "all"),
    "precision": (None, "fp32", "bf16", "int8"),
    "cpu_precision": (None, "fp32", "int8"),
}


class Sizes(NamedTuple):
    """Of a network's blocks."""

    width: int
    head_dim: int
    inner: int
    mlp_t_tokens: int | None


class Choice(NamedTuple):
    name: str  # a key of BACKENDS
    reason: str


class Request(NamedTuple):
    work: Work
    options: Options
    device: torch.device
    dtype: torch.dtype
    sizes: Sizes | None = None  # without them, the question is about the device alone
    use: Use = "rounds"
    shape: tuple[int, int] | None = None  # batch and tokens, unless they are symbols of a compiler's


class Backend(ABC):
    """A way to execute the reference. Graphs, tile plans and packed weights are private to the one that needs them."""

    name: str

    @abstractmethod
    def why_unsupported(self, request: Request) -> str | None:
        """Why it cannot take this work."""

    @abstractmethod
    def resolve(self, request: Request) -> Choice:
        """What will run, perhaps another backend that is better at it. It warns if this machine could be faster."""

    @abstractmethod
    def rounds(self, thinker: Thinker, c: Tensor, state: State, rounds: int, l_cycles: int, options: Options) -> State:
        """Rounds without a gradient."""

    @abstractmethod
    def last_round(self, thinker: Thinker, c: Tensor, state: State, l_cycles: int, options: Options) -> State:
        """One round that autograd can follow."""

    @abstractmethod
    def unfused_parts(self, plain: Denoiser) -> dict[str, str | None]:
        """For every part around the Thinker, why it runs as it is, or None if it is fused."""

    @abstractmethod
    def denoiser(self, plain: Denoiser, batch: int, options: Options, owner: Any) -> AbstractContextManager[Denoiser]:
        """For up to `batch` pictures. What is worth keeping for the next one lives as long as `owner`."""

    def session(self, thinker: Thinker, like: Tensor, heads: Heads, options: Options) -> Session:
        """For thinks without a gradient, about a c like this one."""
        return Session(thinker, like, heads)

    def release(self, owner: Any) -> None:  # noqa: B027
        """Give back the device memory that is kept for a Thinker, or for the owner of denoisers."""


class FusedBackend(Backend):
    """One with kernels of its own, which can also stand in for a network of somebody else's model."""

    @abstractmethod
    def update(self, core: Core, state: Tensor, injection: Tensor, options: Options, owner: Any = None) -> Tensor:
        """`network(state, injection, rope)`, with a gradient if one is wanted. An `owner` may be kept graphs for."""

    def last_round(self, thinker: Thinker, c: Tensor, state: State, l_cycles: int, options: Options) -> State:
        with span("round"):
            return thinker._rounds(c, state, 1, l_cycles, functools.partial(self._update, options))

    def _update(
        self, options: Options, network: Network, state: Tensor, injection: Tensor, rope: Rope | None
    ) -> Tensor:
        return self.update(core_of(network, rope), state, injection, options)
