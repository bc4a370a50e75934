"""Where the build of csrc/cuda lies.

This folder has no __init__.py on purpose. With one, a program started in the repository would import it in place of
Hugging Face's package `kernels`, and transformers and diffusers would fail to load.
"""

from pathlib import Path

LIBRARY = Path(__file__).with_name("libpath_fast.so")  # if setup.py could build it
NOT_BUILT = "the CUDA kernels were not built: install again with nvcc 12.5 or later on the PATH"
