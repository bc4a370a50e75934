"""A folder of pictures as an argument."""

from pathlib import Path

import typer

from ..tasks._images import is_picture


def pictures_in(folder: Path) -> list[Path]:
    """By name. What else it holds is told of."""
    entries = sorted(folder.iterdir())
    found = [file for file in entries if file.name[0] != "." and is_picture(file)]
    if not found:
        raise ValueError(f"{folder} has no pictures")
    for entry in sorted({*entries} - {*found}):
        cause = "a folder" if entry.is_dir() else "hidden" if entry.name[0] == "." else "not a picture"
        typer.echo(f"{entry} is passed over: it is {cause}", err=True)
    return found
