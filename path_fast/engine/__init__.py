"""Fast ways to execute the reference model. The engine holds no parameters of its own.

Modules that need Triton are imported on first use, so this package loads without it.
"""

from .backend import BackendError, KernelMismatchError, SlowPathWarning
from .thinker import Thinker

__all__ = ["BackendError", "KernelMismatchError", "SlowPathWarning", "Thinker"]
