"""What stands in for a task whose code is not at hand. Its model can paint, and nothing can score it."""

from ..data import Data, DataError
from ..pairs import Pairs
from ..protocol import Split
from .folder import Pictures


class Absent(Pictures):
    kind: str = "absent"
    cause: str

    def pairs(self, data: Data, split: Split) -> Pairs:
        raise DataError(self.cause)
