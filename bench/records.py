"""Results files: what was measured, and on what."""

import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from path_fast._files import write_rows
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
    write_rows(path, {"format_version": FORMAT_VERSION, **machine(), **facts}, name, rows)
