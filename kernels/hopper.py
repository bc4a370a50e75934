"""Loads the CUDA kernels of csrc/cuda, which are for bf16 on sm_90. The library links no libtorch."""

import ctypes
import functools

import torch
from torch import Tensor

from .launch import card
from .library import LIBRARY, NOT_BUILT

QUEUE_FIELDS = (("stream", ctypes.c_void_p), ("device", ctypes.c_int), ("multiprocessors", ctypes.c_int))


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(LIBRARY))
    library.path_fast_error.restype = ctypes.c_char_p
    return library


def call(name: str, *args: object) -> None:
    """Call an entry point of the library; tensors go as their addresses."""
    converted = [ctypes.c_void_p(arg.data_ptr()) if isinstance(arg, Tensor) else arg for arg in args]
    if status := getattr(_library(), name)(*converted):
        raise RuntimeError(f"{name} failed: {_library().path_fast_error(status).decode()}")


@functools.cache
def why_unsupported(device: torch.device) -> str | None:
    """Why these kernels cannot run on `device`, or None if they can."""
    if card(device).capability != 90:
        return "the CUDA kernels are for sm_90 (H100, H200)"
    if not LIBRARY.exists():
        return NOT_BUILT
    try:
        with torch.cuda.device(device):  # the library sets the thread's device, and this puts the caller's back
            call("path_fast_probe", torch.cuda.current_device())
    except (OSError, RuntimeError) as error:
        return f"the CUDA kernels do not load ({error})"
    return None


def queue(device: torch.device) -> tuple[int, int, int]:
    """The stream, the device and its multiprocessors: the first three fields of every argument struct."""
    return torch.cuda.current_stream(device).cuda_stream, device.index, card(device).multiprocessors
