"""Results files: what was measured, and on what."""

import datetime
import io
import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from PIL import Image

from path_fast._files import writing
from path_fast.engine.devices import processor_name
from path_fast.kernels.cpu import library
from path_fast.store.record import code_version

FORMAT_VERSION = 1


def cpu() -> str:
    return f"{processor_name()}, {library.current().name}, {torch.get_num_threads()} threads"


def machine() -> dict[str, str]:
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else cpu()
    libraries = {
        name: version(name) for name in ("triton", "diffusers") if name != "triton" or torch.cuda.is_available()
    }
    when = {"path_fast": code_version(), "date": str(datetime.date.today())}
    return {"device": device, "torch": str(torch.__version__), **libraries, **when}


def write(path: Path, name: str, rows: list[dict[str, Any]], **facts: Any) -> None:
    """One row a line, so that a change reads well in a diff."""
    head = json.dumps({"format_version": FORMAT_VERSION, **machine(), **facts})[:-1]
    lines = ",\n".join(f" {json.dumps(row)}" for row in rows)
    with writing(path) as staged:
        staged.write_text(f'{head}, "{name}": [\n{lines}\n]}}\n')


def write_figure(path: Path, figure: Figure) -> None:
    """With a palette, which takes a third of the space."""
    figure.savefig(drawn := io.BytesIO(), dpi=100)
    with writing(path) as staged:
        Image.open(drawn).convert("RGB").quantize(128, dither=Image.Dither.NONE).save(staged, "PNG", optimize=True)
