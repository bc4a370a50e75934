"""A walk over the Painter's kernels, recorded once and then run as one call of csrc/cpu/painter/replay.h.

Recording computes nothing. A tape holds no picture and no batch size, and any number of threads may replay it at once.
"""

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn

from . import api, cores
from .library import Library
from .packed import empty

_LINE = 64  # bytes in a cache line
_KEPT_A_THREAD = 128 << 20  # bytes of scratch memory


def _identity(tensor: Tensor) -> int:
    """The same for all its views."""
    return tensor.untyped_storage().data_ptr()


class Recorder:
    """Takes the calls that a `Library` would."""

    def __init__(self) -> None:
        self.calls: list[tuple[str, api.Struct]] = []
        self.made: dict[int, Tensor] = {}

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """The first size counts pictures. Nothing is ever written here."""
        tensor = empty(*shape, dtype=dtype)
        self.made[_identity(tensor)] = tensor
        return tensor

    def call(self, name: str, arguments: api.Struct, flops: Mapping[str, float] | None = None) -> None:
        self.calls.append((name, arguments))


class Scratch:
    """Memory for what lies between the calls of any tape. It is kept, because the system clears every new page."""

    def __init__(self) -> None:
        self._spare: list[Tensor] = []

    def borrow(self, count: int) -> Tensor:
        try:
            spare = self._spare.pop()
        except IndexError:  # another thread may have it
            return empty(count, dtype=torch.uint8)
        return spare if len(spare) >= count else empty(count, dtype=torch.uint8)

    def give_back(self, memory: Tensor) -> None:
        self._spare[:] = [memory] if memory.nbytes <= _KEPT_A_THREAD * max(2, cores.threads()) else []


class Tape:
    """`walk(recorder, *given)` may use nothing but `given`, `recorder.empty` and parameters that never change.

    Of `given`, the first has a row for each picture. The others have too, or else one row that all pictures share.
    """

    def __init__(self, walk: Callable[..., Sequence[Tensor]], given: Sequence[Tensor]) -> None:
        recorder = Recorder()
        results = walk(recorder, *(tensor[:2] for tensor in given))  # two rows show which tensors are shared
        self._results = [(result.shape[1:], result.dtype) for result in results]
        buffers = {_identity(tensor): (index, tensor.data_ptr()) for index, tensor in enumerate((*given, *results))}
        pointees = [list(arguments.pointees()) for _, arguments in recorder.calls]
        sizes = {
            key: math.prod(made.shape[1:]) * made.itemsize for key, made in recorder.made.items() if key not in buffers
        }
        uses = [[_identity(each) for _, each in of_call if isinstance(each, Tensor)] for of_call in pointees]
        offsets, self.scratch_bytes = _laid_out(sizes, uses)

        self._kept: list[object] = []  # all that the steps point to
        steps = []
        for (name, arguments), of_call in zip(recorder.calls, pointees, strict=True):
            links = []
            for field, each in of_call:
                if not isinstance(each, Tensor) or isinstance(each, nn.Parameter):
                    self._kept.append(each)
                elif (key := _identity(each)) in buffers:
                    index, start = buffers[key]
                    links.append(api.Link(field, index, each.data_ptr() - start))
                elif key in offsets and each.numel() == recorder.made[key].numel():
                    links.append(api.Link(field, api.IN_SCRATCH, offsets[key]))
                else:
                    raise RuntimeError(f"{name} cannot be recorded: it takes a tensor that PyTorch has computed")
            self._kept.append(bare := type(arguments).from_buffer_copy(arguments))  # it holds on to no tensor
            table = (api.Link * len(links))(*links)
            steps.append(api.Step(api.KERNELS.index(name), ctypes.addressof(bare), table, len(links)))
        self._steps = (api.Step * len(steps))(*steps)

    @staticmethod
    def signature(given: Sequence[Tensor]) -> tuple[object, ...]:
        """A tape serves all that have the signature which it was recorded with."""
        return tuple((len(tensor) == 1, tensor.shape[1:], tensor.dtype) for tensor in given)

    def replay(self, library: Library, given: Sequence[Tensor], most_a_pass: int, scratch: Scratch) -> list[Tensor]:
        """A thread takes up to `most_a_pass` pictures at a time."""
        pictures = len(given[0])
        if others := [len(tensor) for tensor in given if len(tensor) not in (1, pictures)]:
            raise ValueError(f"a batch of {others[0]} cannot be added to one of {pictures}")
        results = [empty(pictures, *shape, dtype=dtype) for shape, dtype in self._results]
        buffers = [
            api.Buffer(api.address(tensor, is_picture=True), tensor.nbytes // pictures if len(tensor) > 1 else 0)
            for tensor in (*given, *results)
        ]
        threads = cores.threads()
        memory = scratch.borrow(min(pictures, threads * most_a_pass) * self.scratch_bytes)
        table = (api.Buffer * len(buffers))(*buffers)
        arguments = api.Replay(
            self._steps, len(self._steps), table, pictures, most_a_pass, memory.data_ptr(), self.scratch_bytes
        )
        library.call("replay", arguments, threads=threads)
        scratch.give_back(memory)
        return results


def _laid_out(sizes: Mapping[int, int], uses: Sequence[Sequence[int]]) -> tuple[dict[int, int], int]:
    """An offset for each tensor, and the size of them all. One takes the first gap, from its first use to its last."""
    last_use = {key: step for step, keys in enumerate(uses) for key in keys}
    offsets: dict[int, int] = {}
    living: list[tuple[int, int, int]] = []  # start, end, last use
    total = 0
    for step, keys in enumerate(uses):
        living = [span for span in living if span[2] >= step]
        for key in keys:
            if key in offsets or key not in sizes:
                continue
            size, offset = math.ceil(sizes[key] / _LINE) * _LINE, 0
            for start, end, _ in sorted(living):
                if start - offset >= size:
                    break
                offset = end
            offsets[key], total = offset, max(total, offset + size)
            living.append((offset, offset + size, last_use[key]))
    return offsets, total
