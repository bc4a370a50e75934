"""The denoiser on fused kernels, with the adapter and the guided Painter step each in a CUDA graph."""

import copy
import functools
import math
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from ....reference.adapter import Controls
from ... import fused_steering
from ...denoiser import GUIDED, NULL, Denoiser, require_one_dtype
from ...fused_steering import of_rows
from ...fused_unet import FusedUNet
from ...painter_limits import fuses_encoder, unfused_parts
from ...ranges import span
from ...self_check import check_once, noise, worst_copy
from . import LIMITS
from .graphs import GraphCache, addresses, padded_batch
from .painter import PainterKernels

PICTURES_A_PASS = 128  # this many fill the card, and more would only hold more activations


class Buffers(NamedTuple):
    x_t: Tensor
    t: Tensor
    logits: list[Tensor]  # these three have an entry for each branch
    controls: list[Controls]
    pictures: list[Tensor]

    @classmethod
    def allocate(cls, plain: Denoiser, batch: int) -> "Buffers":
        like, size = plain.unet.conv_in.weight, plain.adapter.image_size
        x_t = like.new_zeros(batch, plain.unet.conv_in.in_channels, size, size)
        code, sizes = (plain.encoder.length, plain.adapter.cue_channels), (batch, 1 if plain.hint is None else batch)
        return cls(
            x_t,
            like.new_zeros(1, dtype=torch.int64),
            [like.new_zeros(rows, *code) for rows in sizes],
            [fused_steering.empty_controls(plain.adapter, rows, like) for rows in sizes],
            [torch.empty_like(x_t), torch.empty_like(x_t)],
        )


Run = Callable[[Hashable, Callable[[], None]], None]  # does some work, for which it may keep a graph under that key


def _directly(_: Hashable, work: Callable[[], None]) -> None:
    work()


class FusedDenoiser(Denoiser):
    def __init__(self, plain: Denoiser, backend: str, buffers: Buffers, run: Run = _directly) -> None:
        super().__init__(plain.encoder, plain.adapter, plain.unet, hint=plain.hint)
        self._kernels, self._buffers, self._run = PainterKernels(backend), buffers, run
        self._unet = FusedUNet(plain.unet, self._kernels, LIMITS)
        self._key = (backend, addresses(self.adapter, self.unet))
        self._unfused = unfused_parts(plain, LIMITS)

    def encode(self, puzzle: Tensor, x_t: Tensor, t: Tensor) -> Tensor:
        with self._as_the_weights():
            if not fuses_encoder(self._unfused):
                return super().encode(puzzle, x_t, t)
            parts = (
                fused_steering.encode(self._kernels, self.encoder, puzzle[rows], x_t[rows], t)
                for rows in _passes(len(x_t))
            )
            return torch.cat(list(parts))

    def steer(self, branch: int, logits: Tensor) -> None:
        fixed_logits, controls = self._buffers.logits[branch], self._buffers.controls[branch]
        fused = functools.partial(fused_steering.steer, self._kernels)
        steer = fused_steering.steer_as_it_is if self._unfused["adapter"] else fused

        def work() -> None:
            for rows in _passes(len(fixed_logits)):
                steer(self.adapter, fixed_logits[rows], of_rows(controls, rows))

        fixed_logits[: len(logits) if branch == GUIDED or len(logits) > 1 else None].copy_(logits)
        with self._as_the_weights():
            self._run(("steer", branch, self._key), work)
        self._controls[branch] = controls

    def paint(self, x_t: Tensor, t: Tensor) -> list[Tensor]:
        buffers, branches = self._buffers, tuple(sorted(self._controls))

        def paint_rows(rows: slice) -> None:
            with span("down path"):
                trunk = self._unet.descend(buffers.x_t[rows], buffers.t)
            mid_shift = self.adapter.timestep_mlp(buffers.t)
            for branch in branches:
                with span("up path"):
                    controls = of_rows(self._controls[branch], rows)
                    picture = self._unet.ascend(trunk, controls, mid_shift)
                    buffers.pictures[branch][rows].copy_(picture)

        def work() -> None:
            for rows in _passes(len(buffers.x_t)):
                paint_rows(rows)

        buffers.x_t[: len(x_t)].copy_(x_t)
        buffers.t.copy_(t)
        with self._as_the_weights():
            self._run(("paint", branches, self._key), work)
        return [buffers.pictures[branch][: len(x_t)].clone() for branch in branches]

    @contextmanager
    def _as_the_weights(self) -> Iterator[None]:
        """On their device and in their dtype. Under autocast a kernel would be handed another dtype than it reads."""
        like = self._buffers.x_t
        with torch.cuda.device_of(like), torch.autocast("cuda" if like.is_cuda else "cpu", enabled=False):
            yield


def _passes(batch: int) -> list[slice]:
    size = math.ceil(batch / math.ceil(batch / PICTURES_A_PASS))
    return [slice(first, first + size) for first in range(0, batch, size)]


@contextmanager
def fused_denoiser(plain: Denoiser, backend: str, batch: int, cache: GraphCache[Buffers] | None) -> Iterator[Denoiser]:
    """A denoiser for up to `batch` pictures, which runs without graphs if there is no `cache`."""
    like = plain.unet.conv_in.weight
    require_one_dtype(plain)
    _check(plain, backend, batch)
    if cache is None:
        yield FusedDenoiser(plain, backend, Buffers.allocate(plain, batch))
        return
    batch = padded_batch(batch)
    shape = (batch, like.dtype, _architecture(plain))
    with cache.borrow(like.device, shape, lambda: Buffers.allocate(plain, batch)) as workspace:
        yield FusedDenoiser(plain, backend, workspace.buffers, functools.partial(cache.run, workspace))


def _architecture(plain: Denoiser) -> Hashable:
    shapes = (p.shape for part in (plain.encoder, plain.adapter, plain.unet) for p in part.parameters())
    return (plain.adapter.image_size, plain.encoder.length, plain.hint is None, *shapes)


def _check(plain: Denoiser, backend: str, batch: int) -> None:
    """One guided step on two pictures. The kernels get as many copies of them as a pass of the real batch has."""
    like = plain.unet.conv_in.weight
    copies = max(1, min(1 << (batch - 1).bit_length(), PICTURES_A_PASS) // 2)
    picture, code = (like.shape[1], *[plain.adapter.image_size] * 2), (plain.encoder.length, plain.adapter.cue_channels)
    t = torch.tensor([50], device=like.device)

    def compare(use: Callable[[Denoiser, Tensor, Tensor], Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        parts, given = (
            (plain.encoder, plain.adapter, plain.unet),
            (noise(2, *picture, like=like), noise(2, *code, like=like)),
        )
        exact = use(Denoiser(*(part.double() for part in copy.deepcopy(parts))), *(each.double() for each in given))
        denoiser = FusedDenoiser(plain, backend, Buffers.allocate(plain, 2 * copies))
        fused = use(denoiser, *(torch.cat([each] * copies) for each in given))
        return worst_copy(fused, exact), use(Denoiser(*parts), *given), exact

    def encode(denoiser: Denoiser, x_t: Tensor, _: Tensor) -> Tensor:
        return denoiser.encode(x_t.flip(2), x_t, t)

    def paint(denoiser: Denoiser, x_t: Tensor, logits: Tensor) -> Tensor:
        denoiser.steer(GUIDED, logits)
        denoiser.steer(NULL, -logits[:1])
        return torch.stack(denoiser.paint(x_t, t), dim=1)

    setup = (backend, _architecture(plain), copies)
    # cuDNN may round fp32 to TF32, which costs about 1e-3, and it may do so for our layout and not for the reference's.
    floor = 4e-3 if like.dtype == torch.float32 else 0
    if fuses_encoder(unfused_parts(plain, LIMITS)):
        check_once("encoder", setup, like, lambda: compare(encode), floor)
    check_once("Painter", setup, like, lambda: compare(paint), floor)
