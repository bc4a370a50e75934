"""PaTh in plain PyTorch: the specification, the test oracle and the CPU path."""

from .adapter import Adapter
from .encoder import Encoder
from .thinker import State, Thinker, ThinkerOutput

__all__ = ["Adapter", "Encoder", "State", "Thinker", "ThinkerOutput"]
