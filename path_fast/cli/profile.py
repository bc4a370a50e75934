"""`path-fast profile`."""

import itertools
import shlex
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import torch
import typer
from tabulate import tabulate

from .._files import check_target, writing
from .._shipped import PAPER_SIZE
from ..diagnostics import kernel_table
from ..engine.denoiser import GUIDED, NULL
from ..interop import TRM
from ..kernels import ledger
from . import loading, options

if TYPE_CHECKING:
    from ..sampling import PaThPipeline

SHOWN = 20


def profile(
    work: Annotated[
        Literal["think", "painter", "solve"],
        typer.Option(help="One think; the encoder and one guided Painter step; or a solve on the quick schedule."),
    ] = "think",
    batch: Annotated[int | None, typer.Option(min=1, help="[default: 256, or 1 on a CPU]")] = None,
    n_sup: Annotated[int | None, typer.Option(min=1, help="Supervision steps. [default: 16, or 1 on a CPU]")] = None,
    trace: Annotated[Path | None, typer.Option(help="The Chrome trace. [default: a new file in this folder]")] = None,
    bare: Annotated[bool, typer.Option("--bare", help="Only mark one warm run for a profiler outside.")] = False,
    overwrite: options.Overwrite = False,
    model: options.Model = None,
    settings: options.Settings = None,
    device: options.Device = None,
    dtype: options.Dtype = None,
    backend: options.Backend = "auto",
    graphs: options.Graphs = True,
    fp8: options.Fp8 = None,
    precision: options.Precision = None,
) -> None:
    """Time each kernel on random input, write a Chrome trace, and print the perf and Nsight commands for it."""
    chosen, floats = options.device_and_dtype(device, dtype)
    trace = trace or next(path for n in itertools.count(1) if not (path := Path(f"trace-{n}.json")).exists())
    check_target(trace, overwrite)
    how = {"backend": backend, "graphs": graphs, "fp8": fp8, "precision": precision}
    subject = loading.placed(loading.load(model or PAPER_SIZE, settings), chosen, floats, **how)
    on_gpu = chosen.type == "cuda"
    # Nsight needs a GPU, so its commands repeat only what was asked for, and nothing that stands in on a CPU.
    given: dict[str, object] = {
        "work": work,
        "batch": batch,
        "n-sup": n_sup,
        "model": model,
        "device": device if on_gpu else None,
    }
    given |= {"dtype": dtype, "backend": None if backend == "auto" else backend, "fp8": fp8}
    batch, n_sup = batch or (256 if on_gpu else 1), n_sup or (subject.thinker.n_sup if on_gpu else 1)

    with options.refusing(*options.RUN_ERRORS), torch.no_grad():
        run = (_trm_workload if isinstance(subject, TRM) else _workload)(subject, work, batch, n_sup)
        run()
        if bare:
            with torch.cuda.profiler.profile() if on_gpu else nullcontext():
                run()
            return
        profiled = kernel_table.run_profiled(run, chosen)
        ran_on = (subject if work == "painter" else subject.thinker).last_backend
        if on_gpu:
            subject.thinker.graphs = False
            with ledger.recording() as entries:  # a graph's launches pass through no Python, so they are counted apart
                run()
            rows = kernel_table.kernel_rows(kernel_table.gpu_launches(profiled), entries)
        else:
            rows = kernel_table.stage_rows(run) if ran_on.name == "cpu" else kernel_table.operator_rows(profiled)

    place = torch.cuda.get_device_name(chosen) if on_gpu else "the CPU"
    numbers = ran_on.reason if ran_on.name == "cpu" else subject.thinker.lm_head.weight.dtype
    depth = "" if work == "painter" else f", n_sup {n_sup}"
    typer.echo(f"{work} at batch {batch}{depth}, on {place}: backend {ran_on.name}, {numbers}")
    typer.echo(f"\n{_table(rows, on_gpu)}")
    with writing(trace, overwrite) as staged:
        profiled.export_chrome_trace(str(staged))
        if not staged.exists():  # the profiler only logs its failure
            raise OSError("the trace could not be written; is the disk full?")

    def command(flags: dict[str, object], *switches: str) -> str:
        named = (f"--{name}={value}" for name, value in flags.items() if value)
        return shlex.join(["path-fast", "profile", *named, *(f"--set={text}" for text in settings or ()), *switches])

    typer.echo(f"\nChrome trace: {trace}")
    if not on_gpu:
        here = command(given | {"device": "cpu", "precision": precision}, "--bare")
        typer.echo("\nThe same work under perf, instruction by instruction:")
        typer.echo(f"  perf record -o path-fast.perf {here} && perf report -i path-fast.perf --sort dso,symbol")
    same = command(given | {"backend": None} if backend == "cpu" else given, "--no-graphs", "--bare")
    typer.echo("\nThe same work in Nsight Systems and Nsight Compute, on a GPU:")
    typer.echo(f"  nsys profile --trace=cuda,nvtx --capture-range=cudaProfilerApi -o path-fast {same}")
    only_ours = "-k 'regex:thinker_|painter_|adapter_|encoder_' -c 12"
    typer.echo(f"  ncu --profile-from-start off --clock-control none --set full {only_ours} -o path-fast {same}")


def _trm_workload(trm: TRM, work: str, batch: int, n_sup: int) -> Callable[[], object]:
    if work == "painter":
        raise ValueError("--work painter is for a model that paints, and this one is symbolic")
    inputs = torch.randint(trm.vocab_size, (batch, trm.seq_len or 81), device=trm.embed_tokens.device)
    return lambda: trm(inputs, n_sup=n_sup, puzzle_ids=torch.zeros_like(inputs[:, 0]))


def _workload(pipe: "PaThPipeline", work: str, batch: int, n_sup: int) -> Callable[[], object]:
    config, like = pipe.steering.config, pipe.painter.conv_in.weight
    pictures = torch.rand(batch, config.image_channels, config.image_size, config.image_size).to(like)
    c, logits = (
        torch.randn(batch, config.grid**2, size).to(like)
        for size in (config.hidden_size, getattr(pipe.steering.adapter, "cue_channels", config.out_features))
    )
    t = torch.tensor([50], device=like.device)
    pipe.set_progress_bar_config(disable=True)

    def paint() -> None:
        with pipe._denoiser(batch) as denoiser:
            denoiser.encode(pictures, pictures, t)
            denoiser.steer(GUIDED, logits)
            denoiser.steer(NULL, logits[:1])
            denoiser.predict(pictures, t)

    if work == "think":
        return lambda: pipe.thinker(c, n_sup=n_sup)
    return paint if work == "painter" else lambda: pipe(pictures, "quick", n_sup=n_sup)


def _table(rows: list[kernel_table.Row], on_gpu: bool) -> str:
    total = sum(row.microseconds for row in rows)
    rest = rows[SHOWN:]
    if rest:
        calls, time = sum(row.calls for row in rest), sum(row.microseconds for row in rest)
        rows = [*rows[:SHOWN], kernel_table.Row(f"{len(rest)} others", calls, time)]
    cells = [
        (
            *(row.name, row.calls, row.microseconds / 1e3, row.microseconds / row.calls, row.microseconds / total),
            *(
                amount / row.microseconds / unit if amount else None
                for amount, unit in ((row.flops, 1e6 if on_gpu else 1e3), (row.bytes, 1e3))
            ),
        )
        for row in rows
    ]
    headers = ("kernel", "calls", "ms", "µs each", "share", "TFLOP/s" if on_gpu else "GFLOP/s", "GB/s")
    return tabulate(
        [*cells, ("total", None, total / 1e3)], headers, floatfmt=("", "", ".2f", ".1f", ".1%", ".0f", ".0f")
    )
