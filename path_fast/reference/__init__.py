"""PaTh in plain PyTorch: the specification, and the test oracle."""

from .adapter import Adapter
from .encoder import Encoder
from .thinker import State, Thinker, ThinkerOutput
from .trm import TRM, TRMOutput

__all__ = ["TRM", "Adapter", "Encoder", "State", "TRMOutput", "Thinker", "ThinkerOutput"]
