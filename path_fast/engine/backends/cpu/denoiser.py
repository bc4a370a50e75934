"""The denoiser on the CPU's fused kernels. The adapter and a guided Painter step are each one call, from a tape."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from ....kernels.cpu import cores, timing
from ....kernels.cpu.library import Library
from ....kernels.cpu.packed import empty
from ....kernels.cpu.painter import PainterKernels
from ....kernels.cpu.tape import Recorder, Tape
from ....reference.adapter import Controls
from ....reference.code_encoder import CodeEncoder
from ... import fused_steering
from ...denoiser import Denoiser, require_one_dtype
from ...fused_steering import of_rows
from ...fused_unet import FusedUNet, Time
from ...painter_limits import Limits, fuses_encoder, unfused_parts
from .classifiers import classify_codes
from .replays import Prepared, Replays

# For a thread in one pass. A tape's fill the products of small pictures, and more would only hold more memory. Without
# one each pass costs time in Python, so they are as large as the caches allow.
PIXELS_ON_TAPE, PIXELS_WITHOUT = 10_500, 21_000


class CpuDenoiser(Denoiser):
    """It reads the weights when it first needs them, and takes them to stand while it is open.

    Whatever their dtype, the pictures between its kernels are stored in `precision`.
    """

    def __init__(self, plain: Denoiser, library: Library, precision: str, limits: Limits, replays: Replays) -> None:
        require_one_dtype(plain)
        super().__init__(plain.encoder, plain.adapter, plain.unet, hint=plain.hint)
        self._library, self._precision, self._limits, self._replays = library, precision, limits, replays
        self._kernels, self._unfused = PainterKernels(library, precision), unfused_parts(plain, limits)
        self._prepared: Prepared | None = None

    def unsteered(self) -> Denoiser:
        self._weights()
        return super().unsteered()

    @torch.autocast("cpu", enabled=False)
    def encode(self, puzzle: Tensor, x_t: Tensor, t: Tensor) -> Tensor:
        if isinstance(self.encoder, CodeEncoder):
            return self.encoder(puzzle, x_t, t, functools.partial(classify_codes, self.encoder))
        if not fuses_encoder(self._unfused):
            return super().encode(puzzle, x_t, t)
        passes = self._passes(len(x_t))
        return torch.cat(
            [fused_steering.encode(self._kernels, self.encoder, puzzle[rows], x_t[rows], t) for rows in passes]
        )

    def read(self, puzzles: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast("cpu", enabled=False):
            return self.encoder.read(puzzles, functools.partial(classify_codes, self.encoder))

    @torch.autocast("cpu", enabled=False)
    def steer(self, branch: int, logits: Tensor) -> None:
        adapter, controls = self.adapter, self._controls.get(branch)
        if controls is None or len(controls.mid) != len(logits):
            controls = fused_steering.empty_controls(adapter, len(logits), empty(0, dtype=self._kernels.dtype))
        self._controls[branch] = controls

        def walk(kernels: PainterKernels, code: Tensor, *flat: Tensor) -> list[Tensor]:
            fused_steering.steer_by_code(kernels, adapter, code.permute(0, 3, 1, 2), _as_controls(flat))
            return []

        if self._unfused["adapter"]:
            for rows in self._passes(len(logits)):
                fused_steering.steer_as_it_is(adapter, logits[rows], of_rows(controls, rows))
        elif self._takes_a_tape("adapter", len(logits)):
            self._replay("steer", walk, [self._code(logits), *controls.skips, controls.mid])
        else:
            for rows in self._passes(len(logits)):
                skips, mid = of_rows(controls, rows)
                walk(self._kernels, self._code(logits[rows]), *skips, mid)

    def _code(self, logits: Tensor) -> Tensor:
        """The adapter's, channels last."""
        return self._kernels.stored(self.adapter.code(logits).permute(0, 2, 3, 1))

    def predict(self, x_t: Tensor, t: Tensor) -> list[Tensor]:
        """One copy each way both cuts the patches and moves the channels last."""
        patch = self.adapter.patch
        cut = x_t.unflatten(3, (-1, patch)).unflatten(2, (-1, patch)).permute(0, 2, 4, 1, 3, 5)
        painted = self.paint(cut.flatten(3).permute(0, 3, 1, 2), t)
        squares = (each.unflatten(1, (-1, patch, patch)).permute(0, 1, 4, 2, 5, 3) for each in painted)
        return [each.contiguous().view(x_t.shape) for each in squares]

    @torch.autocast("cpu", enabled=False)
    def paint(self, x_t: Tensor, t: Tensor) -> list[Tensor]:
        branches = [self._controls[branch] for branch in sorted(self._controls)]
        if self._takes_a_tape("painter", len(x_t)):
            return self._paint_from_tape(x_t, t, branches)
        time, mid_shift = Time.at(self.unet, t), self.adapter.timestep_mlp(t)
        pictures = [torch.empty_like(x_t) for _ in branches]
        for rows in self._passes(len(x_t)):
            own = [of_rows(controls, rows) for controls in branches]
            for out, painted in zip(pictures, self._walk(self._kernels, x_t[rows], time, mid_shift, own), strict=True):
                out[rows] = painted
        return pictures

    def _walk(
        self, kernels: PainterKernels, x_t: Tensor, time: Time, mid_shift: Tensor, branches: Sequence[Controls]
    ) -> list[Tensor]:
        unet = FusedUNet(self.unet, kernels, self._limits)
        trunk = unet.descend(x_t, time)
        return [unet.ascend(trunk, controls, mid_shift) for controls in branches]

    def _paint_from_tape(self, x_t: Tensor, t: Tensor, branches: Sequence[Controls]) -> list[Tensor]:
        def walk(kernels: PainterKernels, picture: Tensor, terms: Tensor, *flat: Tensor) -> list[Tensor]:
            resnets, count = self._resnets(), len(flat) // len(branches)
            widths = [resnet.out_channels for resnet in resnets]
            *biases, mid_shift = terms.split([*widths, terms.shape[1] - sum(widths)], dim=1)
            time = Time(dict(zip(resnets, biases, strict=True)).__getitem__)
            own = [_as_controls(flat[first : first + count]) for first in range(0, len(flat), count)]
            painted = self._walk(kernels, picture.permute(0, 3, 1, 2), time, mid_shift, own)
            return [each.permute(0, 2, 3, 1) for each in painted]

        if not branches:
            return []
        given = [self._kernels.stored(x_t.permute(0, 2, 3, 1)), self._time_terms(t)]
        given += [control for controls in branches for control in (*controls.skips, controls.mid)]
        return [each.permute(0, 3, 1, 2).to(x_t.dtype) for each in self._replay("paint", walk, given)]

    @torch.no_grad()
    def _time_terms(self, t: Tensor) -> Tensor:
        """In one row: each resnet's bias, and then the adapter's term."""
        if (terms := self._weights().time_terms.get(key := t.item())) is None:
            kept, biases = self._weights(again=True).time_terms, map(Time.at(self.unet, t).bias_of, self._resnets())
            terms = kept.keep(key, torch.cat([*biases, self.adapter.timestep_mlp(t)], dim=1).float())
        return terms

    def _resnets(self) -> list[Any]:
        blocks = (*self.unet.down_blocks, self.unet.mid_block, *self.unet.up_blocks)
        return [resnet for block in blocks for resnet in block.resnets]

    def _takes_a_tape(self, part: str, batch: int) -> bool:
        """Not while the profiler wants the time of each call."""
        is_fused = not any(cause for name, cause in self._unfused.items() if name.startswith(part))
        return is_fused and batch > 0 and timing.current() is None

    def _replay(self, name: str, walk: Callable[..., list[Tensor]], given: Sequence[Tensor]) -> list[Tensor]:
        key: Hashable = (name, Tape.signature(given))
        if (tape := self._weights().tapes.get(key)) is None:
            prepared = self._weights(again=True)

            def onto(recorder: Recorder, *tensors: Tensor) -> list[Tensor]:
                return walk(prepared.kernels.onto(recorder), *tensors)

            tape = prepared.tapes.keep(key, Tape(onto, given))
        return tape.replay(self._library, given, self._pictures_in(PIXELS_ON_TAPE), self._replays.scratch)

    def _weights(self, again: bool = False) -> Prepared:
        """Whoever adds to it looks `again`: later denoisers must not find the work of weights since changed."""
        if again or self._prepared is None:
            self._prepared = self._replays.prepared(self._library, self._precision, self.adapter, self.unet)
        return self._prepared

    def _pictures_in(self, pixels: int) -> int:
        return max(1, pixels // self.adapter.image_size**2 // self.adapter.patch)

    def _passes(self, batch: int) -> list[slice]:
        size = cores.threads() * self._pictures_in(PIXELS_WITHOUT)
        return [slice(first, first + size) for first in range(0, batch, size)]


def _as_controls(flat: Sequence[Tensor]) -> Controls:
    return Controls(list(flat[:-1]), flat[-1])
