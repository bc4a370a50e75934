"""What the denoisers of one owner have in common: tapes, and the timesteps' terms, for as long as the weights stand."""

import weakref
from collections.abc import Hashable
from typing import Any

from torch import nn

from ....kernels.cpu.library import Library
from ....kernels.cpu.packed import fingerprint_of
from ....kernels.cpu.painter import PainterKernels
from ....kernels.cpu.tape import Scratch
from ...denoiser import modules_of, parameters_of

_SETTINGS = ("eps", "num_groups", "heads", "stride", "image_size")  # what a tape holds besides weights


class Bounded(dict[Hashable, Any]):
    """It starts again when it is full. Unlike dropping the oldest entry, that needs no lock."""

    def __init__(self, most: int) -> None:
        self._most = most

    def keep(self, key: Hashable, value: Any) -> Any:
        if len(self) >= self._most:
            self.clear()
        self[key] = value
        return value


class Prepared:
    """Valid for one state of the weights."""

    def __init__(self, library: Library, precision: str, state: object) -> None:
        self.library, self.kernels, self.state = library, PainterKernels(library, precision), state
        self.tapes, self.time_terms = Bounded(16), Bounded(1024)


class Replays:
    def __init__(self) -> None:
        self.scratch = Scratch()
        self._prepared: Prepared | None = None

    def prepared(self, library: Library, precision: str, *parts: nn.Module) -> Prepared:
        """For the weights as they are now. It reads them all."""
        modules = modules_of(*parts)
        weights = parameters_of(modules)
        settings = [vars(module)[name] for module in modules for name in _SETTINGS if name in vars(module)]
        state = (library, precision, modules, settings, [*map(id, weights)], fingerprint_of(library, weights))
        found = self._prepared
        if found is None or found.state != state:
            self._prepared = found = Prepared(library, precision, state)
        return found


_of_owner = weakref.WeakKeyDictionary[Any, Replays]()  # not in an attribute, which a copy or a pickle would meet


def replays_of(owner: Any) -> Replays:
    return Replays() if owner is None else _of_owner.setdefault(owner, Replays())


def release(owner: Any) -> None:
    if owner in _of_owner:
        _of_owner.pop(owner, None)
