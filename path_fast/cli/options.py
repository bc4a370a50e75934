"""Options that several commands share, and how a command refuses."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal, NoReturn

import torch
import typer

from ..engine import BackendError, KernelMismatchError
from ..engine.devices import device_named

Model = Annotated[
    Path | None,
    typer.Option(help="A shipped model, a run, a saved model, a checkpoint, or OWNER/NAME[@REVISION] on the hub."),
]
Device = Annotated[str | None, typer.Option(help="cpu, cuda, cuda:N or mps. [default: the GPU if there is one]")]
Dtype = Annotated[
    Literal["bfloat16", "float16", "float32"] | None,
    typer.Option(help="[default: as a rule bfloat16 on a GPU, else float32]"),
]
BackendName = Literal["auto", "cpu", "cuda", "triton", "reference"]
Backend = Annotated[BackendName, typer.Option(help="Which kernels run.")]
Graphs = Annotated[bool, typer.Option(help="Without CUDA graphs, a profiler shows every range and launch.")]
Schedule = Annotated[
    Literal["standard", "efficient", "quick", "adaptive", "search"] | None,
    typer.Option(help="When to think. [default: the model's, or standard on a GPU and quick on a CPU]"),
]
Fp8 = Annotated[Literal["mlp", "all"] | None, typer.Option(help="Run these products in FP8. It changes results.")]
Precision = Annotated[
    Literal["fp32", "bf16", "int8"] | None,
    typer.Option(help="Of the Thinker's products on a CPU. Only fp32 is exact. [default: the model's, or fp32]"),
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="What a checkpoint cannot tell, such as h_cycles=3. Repeatable."),
]
Ema = Annotated[bool | None, typer.Option("--ema/--no-ema", help="[default: the EMA weights if there are any]")]
PuzzleId = Annotated[int | None, typer.Option(min=0, help="Which of a symbolic model's puzzle embeddings.")]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Picks all that is random.")]
Run = Annotated[Path | None, typer.Argument(metavar="[DIR]", help="A run, or a saved, shipped or hub model.")]
RunData = Annotated[
    Path | None,
    typer.Option(exists=True, file_okay=False, help="A folder to read data from. [default: the run's, or the hub]"),
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="FIELD=VALUE", help="Change the task or the effort, as in effort.n_sup=32."),
]
Trust = Annotated[
    list[str] | None,
    typer.Option(metavar="MODULE:CLASS", help="Let the model import this class of your own, which runs its code."),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what is there already.")]
Batch = Annotated[int | None, typer.Option(min=1, help="Puzzles at a time. [default: 256, or up to 32 on a CPU]")]

GPU_BATCH, CPU_BATCH = 256, 16
RUN_ERRORS = (ValueError, BackendError, KernelMismatchError)


@contextmanager
def refusing(*errors: type[Exception], about: object = None) -> Iterator[None]:
    """Turn these errors into one line on standard error and exit status 2."""
    try:
        yield
    except BrokenPipeError:  # the reader has left, as `head` does, and typer ends quietly
        raise
    except errors as error:
        cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
        refuse(cause if about is None else f"{about}: {cause}")


@contextmanager
def within_the_machine() -> Iterator[None]:
    """Any command can run out of memory or disk, anywhere."""
    try:
        with refusing(OSError):
            yield
    except (MemoryError, RuntimeError) as error:
        # On a CPU, PyTorch raises a plain RuntimeError.
        if not (isinstance(error, MemoryError | torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error)):
            raise
        refuse(f"out of memory: take a smaller batch, breadth or model. {error}")


def refuse(*causes: str) -> NoReturn:
    for cause in causes:
        typer.echo(f"path-fast: {' '.join(cause.split())}", err=True)
    raise typer.Exit(2)


def device_and_dtype(device: str | None, dtype: str | None) -> tuple[torch.device, torch.dtype | None]:
    """Unless it was asked for, the dtype is left to `default_dtype`, which has to see the model."""
    with refusing(ValueError, about=f"--device {device}"):
        return device_named(device), None if dtype is None else getattr(torch, dtype)


def usual_batch(device: torch.device, breadth: int = 1) -> int:
    return max(1, (GPU_BATCH if device.type == "cuda" else CPU_BATCH) // breadth)
