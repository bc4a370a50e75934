"""Weights in the engine's own layout: packed once, and again whenever their contents have changed.

A write through `.data` leaves no trace on a tensor, so every use hashes the weights. That is one reading of them.
"""

import ctypes
import math
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence

import torch
import xxhash
from torch import Tensor

from . import api
from .library import Library


class Packed(ctypes.c_void_p):
    """A pointer that frees its weights with the last reference to it. A call that is using them holds one."""

    fingerprint: bytes


# By the memory of a model's own tensor, so that packed weights go when the model does.
_cache = weakref.WeakKeyDictionary[torch.UntypedStorage, dict[Hashable, Packed]]()


def fingerprint_of(library: Library, tensors: Iterable[Tensor]) -> bytes:
    """16 bytes, which hold for this library alone. All threads do the reading."""
    whole = [tensor.contiguous() for tensor in tensors]
    sizes = [tensor.nbytes for tensor in whole]
    hashes = (ctypes.c_uint64 * (2 * sum(math.ceil(size / api.FINGERPRINT_BYTES) for size in sizes)))()
    buffers = (ctypes.c_void_p * len(whole))(*(tensor.data_ptr() for tensor in whole))
    arguments = api.Fingerprint(buffers, (ctypes.c_int64 * len(whole))(*sizes), len(whole), ctypes.addressof(hashes))
    library.call("fingerprint", arguments, {"hashing the weights": 0})
    state = xxhash.xxh3_128(hashes)
    state.update(repr([(tensor.dtype, *tensor.shape) for tensor in whole]).encode())
    return state.digest()


def pack(library: Library, function: str, arguments: api.Struct) -> Packed:
    library.call(function, arguments)
    owner = Packed(arguments.packed)
    weakref.finalize(owner, library.functions.path_fast_free, ctypes.c_void_p(arguments.packed)).atexit = False
    return owner


def cached(
    library: Library,
    weights: Sequence[Tensor],
    variant: Hashable,
    make: Callable[[], Packed],
    earlier: bytes | None = None,
) -> Packed:
    """`variant` is whatever else decides the packing. A packing with the `earlier` fingerprint is taken unchecked."""
    entries = _cache.setdefault(weights[-1].untyped_storage(), {})
    found = entries.get(key := (library, weights[-1].storage_offset(), variant))
    if found is not None and found.fingerprint == earlier:
        return found
    fingerprint = fingerprint_of(library, weights)
    if found is not None and found.fingerprint == fingerprint:
        return found
    del found
    entries.pop(key, None)  # first, or old and new would both be in memory
    fresh = make()
    fresh.fingerprint = fingerprint
    entries[key] = fresh
    return fresh


def as_floats(tensor: Tensor) -> Tensor:
    return tensor.float().contiguous()


def empty(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="cpu")
