"""Weights in the engine's own layout: packed once, and again whenever their contents have changed.

A write through `.data` leaves no trace on a tensor, so every use hashes the weights. That is one reading of them.
"""

import ctypes
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence

import torch
import xxhash
from torch import Tensor

from . import api
from .library import Library


class Packed(ctypes.c_void_p):
    """A pointer that frees its weights with the last reference to it. A call that is using them holds one."""

    digest: bytes


# By the memory of a model's own tensor, so that packed weights go when the model does.
_cache = weakref.WeakKeyDictionary[torch.UntypedStorage, dict[Hashable, Packed]]()


def digest_of(tensors: Iterable[Tensor]) -> bytes:
    state = xxhash.xxh3_128()
    for tensor in tensors:
        tensor = tensor.contiguous()
        state.update(f"{tensor.dtype}{tensor.shape}".encode())
        state.update((ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr()))
    return state.digest()


def packed(
    library: Library,
    function: str,
    weights: Sequence[Tensor],
    variant: Hashable,
    arguments: Callable[[list[Tensor]], api.Struct],
) -> Packed:
    """`variant` is whatever else decides the packing. `arguments` gets the weights in fp32."""
    entries, digest = _cache.setdefault(weights[-1].untyped_storage(), {}), digest_of(weights)
    key = (library, function, weights[-1].storage_offset(), variant)
    if (found := entries.get(key)) is not None and found.digest == digest:
        return found
    del found
    entries.pop(key, None)  # first, or old and new would both be in memory
    library.call(function, filled := arguments([as_floats(weight) for weight in weights]))
    entries[key] = fresh = _owning(library, filled.packed, digest)
    return fresh


def _owning(library: Library, pointer: int, digest: bytes) -> Packed:
    owner = Packed(pointer)
    owner.digest = digest
    weakref.finalize(owner, library.functions.path_fast_free, ctypes.c_void_p(pointer)).atexit = False
    return owner


def as_floats(tensor: Tensor) -> Tensor:
    return tensor.float().contiguous()


def floats(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.float32, device="cpu")
