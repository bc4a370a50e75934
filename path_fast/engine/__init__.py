"""Fast ways to execute the reference model. The engine holds no parameters of its own."""

from .errors import BackendError, KernelMismatchError, SlowPathWarning
from .thinker import Thinker

__all__ = ["BackendError", "KernelMismatchError", "SlowPathWarning", "Thinker"]
