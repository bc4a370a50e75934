"""What the figures of accuracy share."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter, StrMethodFormatter
from PIL import Image

from .._files import writing

Numbers = Sequence[float]


def plot_band(axes: Axes, x: Numbers, y: Numbers, low: Numbers, high: Numbers, style: str = "o-", **line: Any) -> None:
    (drawn,) = axes.plot(x, y, style, markersize=4, **line)
    axes.fill_between(x, low, high, color=drawn.get_color(), alpha=0.1, linewidth=0)


def tidy(axes: Axes, logarithmic: bool = True) -> None:
    """For shares against a cost. Call it after plotting."""
    axes.set_ylim(-0.03, 1.03)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    if logarithmic:
        axes.set_xscale("log")
        axes.xaxis.set_minor_formatter(NullFormatter())
        if (limits := axes.get_xlim())[1] < 16 * limits[0]:  # or there may be no tick at all
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))


def write_figure(path: Path, figure: Figure) -> None:
    """With a palette, which takes a third of the space."""
    figure.savefig(drawn := io.BytesIO(), dpi=100)
    with writing(path) as staged:
        Image.open(drawn).convert("RGB").quantize(128, dither=Image.Dither.NONE).save(staged, "PNG", optimize=True)
