"""The settings along each curve."""

from collections.abc import Iterator
from typing import Any, NamedTuple

CURVES = ("search", "adaptive", "efficient", "standard", "depth", "steps")
USUAL_STEPS = 20


class Reach(NamedTuple):
    """Where curves end. None is where the model's own settings lie."""

    n_sup: int | None = None
    steps: int | None = None  # of denoising
    budget: int | None = None  # of a search, in supervision steps


class Point(NamedTuple):
    curve: str
    effort: dict[str, Any]  # fields of an `Effort`
    cycles: tuple[int, int] | None = None  # H and L, in place of the Thinker's own

    @property
    def settings(self) -> dict[str, Any]:
        return self.effort | dict(zip(("h_cycles", "l_cycles"), self.cycles or (), strict=False))


def doublings(last: int) -> list[int]:
    return sorted({last, *(2**power for power in range(last.bit_length()))})


def deepening(curve: str, n_sup: int, cycles: tuple[int, int], **effort: Any) -> Iterator[Point]:
    """From one recursion upward: first L grows to the Thinker's own, then H, and then N_sup."""
    h_cycles, l_cycles = cycles
    depths = [(1, 1, each) for each in doublings(l_cycles)] + [(1, each, l_cycles) for each in doublings(h_cycles)[1:]]
    for steps, *own in depths + [(each, *cycles) for each in doublings(n_sup)[1:]]:
        yield Point(curve, effort | {"n_sup": steps}, (own[0], own[1]))


def along(curve: str, field: str, last: int, cycles: tuple[int, int] | None = None, **effort: Any) -> Iterator[Point]:
    return (Point(curve, effort | {field: each}, cycles) for each in doublings(last))
