"""What each launch has to do, which a profiler cannot see. Nothing is kept unless somebody is recording."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from torch import Tensor


class Entry(NamedTuple):
    label: str  # tells apart the uses of one kernel
    flops: int
    bytes: int  # each argument once


_entries: ContextVar[list[Entry] | None] = ContextVar("entries", default=None)


def note(label: str, flops: int, arguments: Iterable[object]) -> None:
    if (entries := _entries.get()) is not None:
        # A tiled matrix is a descriptor with a base, or a tuple that starts with one.
        tensors = (given[0] if isinstance(given, tuple) else getattr(given, "base", given) for given in arguments)
        entries.append(Entry(label, flops, sum(tensor.nbytes for tensor in tensors if isinstance(tensor, Tensor))))


@contextmanager
def recording() -> Iterator[list[Entry]]:
    entries: list[Entry] = []
    token = _entries.set(entries)
    try:
        yield entries
    finally:
        _entries.reset(token)
