"""The `path-fast` command: argument parsing and printing.

A command's module imports PyTorch, which takes seconds, so only the one that is run is imported.
"""

import argparse
import atexit
import gc
import importlib
import os
import sys
from typing import TYPE_CHECKING

from .. import __version__

if TYPE_CHECKING:
    import typer

COMMANDS = {
    "solve": "Draw Sudoku puzzles, paint their solutions, and read the painted pictures.",
    "paint": "Paint the answers to new puzzle pictures, with a model of any picture task.",
    "train": "Train a model.",
    "eval": "Measure a model's accuracy, with 95%% intervals.",
    "curves": "Measure accuracy against FLOPs and seconds.",
    "diagnose": "Look inside a model's solves.",
    "portrait": "Animate a symbolic model's guesses, beside the phase portrait of its state.",
    "info": "Show the device, the backend that would run on it, and why.",
    "tune": "Check the kernels on this machine, and keep the fastest.",
    "demo": "Serve a page to try the models, on this machine alone.",
    "profile": "Time each kernel or fused stage.",
    "convert": "Turn another project's checkpoint into our format, or export weights back.",
}


def app_of(*commands: str) -> "typer.Typer":
    import typer

    from .options import within_the_machine

    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(lambda: None)  # or a single command would not be called by its name
    for command in commands:
        name = command.replace("eval", "evaluate")  # of its module, and of its function there
        app.command(command)(within_the_machine()(getattr(importlib.import_module(f".{name}", __name__), name)))
    return app


def _stay_within_the_quota() -> None:
    """PyTorch counts the machine's cores, also in a container that may use few of them."""
    import torch

    from ..kernels.cpu import cores

    if cores.threads() < torch.get_num_threads():
        torch.set_num_threads(cores.threads())


def main() -> None:
    parser = argparse.ArgumentParser("path-fast", description="Recursive reasoners on fused kernels.")
    parser.add_argument("--version", action="version", version=f"path-fast {__version__}")
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = parser.parse_args(sys.argv[1:2] or ["--help"]).command
    if command in ("solve", "paint", "eval") and "OMP_WAIT_POLICY" not in os.environ:
        # GNU's idle threads spin for milliseconds. On a busy machine, that keeps the working one from its core.
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    # Imports make a million lasting objects. Searching them for cycles, as they come and again at the end, is slow.
    gc.disable()
    app = app_of(command)
    gc.freeze()
    gc.enable()
    _stay_within_the_quota()
    gc.set_threshold(*gc.get_threshold()[:2], 1000)  # for the commands that import more later
    atexit.register(gc.freeze)
    sys.exit(app(prog_name="path-fast"))
