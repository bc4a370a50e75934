"""How many labelled photos `path-fast solve` solves, and how many it wrongly calls solved.

    python -m bench.accuracy.photos DATA/sudoku-photos --out bench/results/photos.json

By their numbers, every other photo from the first on was used for tuning. The rest were kept out of it.
"""

import argparse
import json
import re
from collections import Counter
from pathlib import Path

from typer.testing import CliRunner

from bench import records
from path_fast.cli import app_of


def outcome(photo: Path) -> list[str]:
    """An answer is right if it obeys the rules and keeps the labelled clues."""
    clues = "".join("".join(photo.with_suffix(".dat").read_text().splitlines()[2:]).split())
    if (result := CliRunner().invoke(app_of("solve"), ["solve", str(photo), "--json"])).exit_code:
        return ["refused"]
    answer = json.loads(result.stdout)
    keeps_them = all(clue in ("0", digit) for clue, digit in zip(clues, answer["solution"], strict=True))
    verdict = "said_to_be_doubtful" if not answer["solved"] else "solved" if keeps_them else "wrongly_called_solved"
    return [verdict, *["every_clue_read"] * (answer["puzzle"] == clues)]


def main() -> None:
    parser = argparse.ArgumentParser(description="Solve labelled photos.")
    parser.add_argument("folder", type=Path, help="with NAME.jpg and NAME.dat")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()

    photos, rows = sorted(args.folder.glob("*.jpg"), key=lambda each: int(re.sub(r"\D", "", each.stem))), []
    for half, chosen in (("tuning", photos[::2]), ("held out", photos[1::2])):
        counts = Counter(name for photo in chosen for name in outcome(photo))
        names = ("solved", "wrongly_called_solved", "said_to_be_doubtful", "refused", "every_clue_read")
        rows.append({"half": half, "photos": len(chosen), **{name: counts[name] for name in names}})
    records.write(args.out, "halves", rows)


if __name__ == "__main__":
    main()
