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
        tensors = (getattr(argument, "base", argument) for argument in arguments)  # a descriptor stands for its base
        entries.append(Entry(label, flops, sum(tensor.nbytes for tensor in tensors if isinstance(tensor, Tensor))))


@contextmanager
def recording() -> Iterator[list[Entry]]:
    entries: list[Entry] = []
    token = _entries.set(entries)
    try:
        yield entries
    finally:
        _entries.reset(token)
