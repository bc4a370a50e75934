"""Plain PyTorch as a backend."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from torch import Tensor

from ...reference import State, Thinker
from ..denoiser import PARTS, Denoiser
from .interface import Backend, Choice, Options, Request


class Reference(Backend):
    name = "reference"

    def why_unsupported(self, request: Request) -> str | None:
        return None

    def resolve(self, request: Request) -> Choice:
        return Choice(self.name, "as requested")

    def rounds(self, thinker: Thinker, c: Tensor, state: State, rounds: int, l_cycles: int, options: Options) -> State:
        return thinker._rounds(c, state, rounds, l_cycles)

    def last_round(self, thinker: Thinker, c: Tensor, state: State, l_cycles: int, options: Options) -> State:
        return thinker._rounds(c, state, 1, l_cycles)

    def unfused_parts(self, plain: Denoiser) -> dict[str, str | None]:
        return dict.fromkeys(PARTS, "the backend is the reference")

    def denoiser(self, plain: Denoiser, batch: int, options: Options, owner: Any) -> AbstractContextManager[Denoiser]:
        return nullcontext(plain)
