"""`path-fast convert`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from ..interop import TRM, export_checkpoint
from ..interop.onnx_step import export_step
from . import loading, options


def convert(
    source: Annotated[Path, typer.Argument(help="A checkpoint of TRM, HRM, nano-trm, EqR or PaTh, or one of ours.")],
    target: Annotated[Path, typer.Argument(help="The file to write; for a PaTh in our format, the folder.")],
    to: Annotated[
        Literal["safetensors", "trm", "hrm", "nano-trm", "eqr", "path", "onnx"],
        typer.Option(help="Our format, that of another project, or one supervision step in ONNX."),
    ] = "safetensors",
    settings: options.Settings = None,
    ema: options.Ema = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the target if it exists.")] = False,
) -> None:
    """Turn another project's checkpoint into our safetensors format, or export weights back."""
    with options.refusing(ValueError):
        if target.exists() and not overwrite:
            raise FileExistsError(f"{target} exists already; pass --overwrite to replace it")
        model = loading.load(source, settings, ema)
        if to == "onnx":
            export_step(model, target, overwrite)
        elif to != "safetensors":
            export_checkpoint(model, target, to, overwrite=overwrite)
        elif isinstance(model, TRM):
            model.save(target, overwrite=overwrite)
        else:
            model.save_pretrained(target)
    typer.echo(f"wrote {target}", err=True)
