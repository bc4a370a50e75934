"""The manual's recipes, so that a test runs what a reader would."""

import re
import shlex
from pathlib import Path

from commands import app
from typer.testing import CliRunner

DOCS = Path(__file__).resolve().parents[1] / "docs"


def code(page, heading, language):
    """The first such block after the heading."""
    text = (DOCS / page).read_text("utf-8").partition(f"# {heading}\n")[2]
    return re.search(rf"```{language}\n(.*?)```", text, re.DOTALL)[1]


def follow(page, heading, **added):
    """Runs its commands in the current folder, and gives what each printed. `added` has more arguments, by command."""
    printed = []
    for line in code(page, heading, "sh").splitlines():
        words = shlex.split(
            line.partition("path_fast " if line.startswith("python") else "path-fast ")[2], comments=True
        )
        result = CliRunner().invoke(app, [*words, *added.get(words[0], ())], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        printed.append(result.stdout)
    return printed
