"""Where a model runs, and in which dtype, unless it is told."""

import torch


def default_device() -> torch.device:
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


def default_dtype(device: torch.device) -> torch.dtype:
    has_bfloat16 = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.bfloat16 if has_bfloat16 else torch.float32


def is_capturing(tensor: torch.Tensor) -> bool:
    """Whether work on `tensor` is going into a CUDA graph of the caller's."""
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()
