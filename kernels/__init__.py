"""Fused GPU operations, one a file, each in the order kernel, then launcher.

Nothing here knows the model: launchers take tensors and a tile, and `path_fast.engine` picks both.
"""

from pathlib import Path

LIBRARY = Path(__file__).with_name("libpath_fast.so")  # csrc/, if setup.py could build it
NOT_BUILT = "the CUDA kernels were not built: install again with nvcc 12.5 or later on the PATH"
