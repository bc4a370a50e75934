"""What `path-fast solve` makes of labelled photos and screenshots.

    python -m bench.accuracy.photos "photos, held out=DIR" "screenshots, held out=DIR" --out bench/results/photos.json

Beside each picture lies NAME.dat, which ends with the 81 digits that it shows, with spaces between and 0 for a blank.
"""

import argparse
import json
from collections import Counter
from pathlib import Path

import torch
from typer.testing import CliRunner

from bench import records
from path_fast.cli import app_of
from path_fast.tasks import sudoku
from path_fast.tasks._images import is_picture
from path_fast.tasks.sudoku.reading import Reading

OUTCOMES = ("solved", "rightly_not_solved", "missed", "refused", "wrongly_called_solved", "every_clue_read")
OUTCOMES += ("with_further_grids",)


def outcome(picture: Path) -> list[str]:
    """A game may hold a wrong entry, or too few. Then it is right to read every digit, and to say so."""
    clues = torch.tensor([*map(int, picture.with_suffix(".dat").read_text().split()[-81:])])
    if (result := CliRunner().invoke(app_of("solve"), ["solve", str(picture), "--json"])).exit_code:
        return ["refused"]
    answer = json.loads(result.stdout.splitlines()[0])
    is_read, solutions = answer["puzzle"] == sudoku.to_text(clues), Reading.typed(clues).solutions
    if answer["solved"]:
        is_right = solutions == 1 and sudoku.is_solved(clues[None], torch.tensor([[*map(int, answer["solution"])]]))
        found = "solved" if is_right else "wrongly_called_solved"
    else:
        is_right = is_read and answer["verdict"] in ("no solution", "clues clash", "several solutions")
        found = "rightly_not_solved" if is_right else "missed"
    return [found, *["every_clue_read"] * is_read, *["with_further_grids"] * (result.stdout.count("\n") > 1)]


def main() -> None:
    parser = argparse.ArgumentParser(description="Solve labelled pictures.")
    parser.add_argument("sets", nargs="+", metavar="NAME=FOLDER")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()

    rows = []
    for name, _, folder in (each.partition("=") for each in args.sets):
        outcomes = {file.name: outcome(file) for file in sorted(Path(folder).iterdir()) if is_picture(file)}
        counts = Counter(each for found in outcomes.values() for each in found)
        rows.append({"set": name, "pictures": len(outcomes), **{each: counts[each] for each in OUTCOMES}})
        print(
            rows[-1], {file: found[0] for file, found in outcomes.items() if found[0] not in OUTCOMES[:2]}, flush=True
        )
    records.write(args.out, "sets", rows)


if __name__ == "__main__":
    main()
