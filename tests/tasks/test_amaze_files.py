import base64
import io
import json
import random

import numpy as np
import pytest
import torch
from PIL import Image

from path_fast.tasks import Data, DataError
from path_fast.tasks.pictures.maze import Maze
from path_fast.tasks.pictures.maze._drawing import sheet
from path_fast.tasks.pictures.queens import Queens

arrow = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")


def png(picture):
    picture.save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def write(path, *rows, encode=lambda content: base64.b64encode(content).decode()):
    path.parent.mkdir(exist_ok=True)
    rows = [{k: encode(png(v)) if isinstance(v, Image.Image) else v for k, v in row.items()} for row in rows]
    parquet.write_table(arrow.Table.from_pylist(rows), path)


def maze_row(shape, size=5):
    facts = (task := Maze(shapes=[shape], sizes=[5], pixels=32)).make("test", 0, random.Random(0))
    ids = sheet(shape, 5, 32).cell_map.astype(int) * 1001  # AMAZE's are not consecutive either
    sizes = {"width": 10, "layers": size} if shape == "circle" else {"width": size, "layers": 10}
    metadata = {"maze_config": {"shape": shape} | sizes, "path_cell_ids": [(n + 1) * 1001 for n in facts["path"]]}
    cell_map = Image.fromarray(np.stack([ids, ids >> 8, ids >> 16], 2).astype(np.uint8))
    puzzle, solution = task.draw(facts)
    return {"m_original_img": puzzle, "sol_img": solution, "cell_map": cell_map, "metadata": json.dumps(metadata)}


def solved(task, folder, picture):
    exam, pairs = task.exam(Data(folder), "test"), task.pairs(Data(folder), "test")
    answers = torch.tensor(np.array([pair.pictures[picture] for pair in pairs.read(range(exam.size))])) / 255
    return exam.mark(torch.arange(exam.size), answers)["exact"].tolist()


def test_mazes_are_read_from_all_files_of_a_split(tmp_path, caplog):
    write(tmp_path / "square" / "maze_dataset_test.parquet", maze_row("square"), maze_row("square", 32))
    write(tmp_path / "Test" / "a.PARQUET", maze_row("circle"), maze_row("square"), encode=lambda png: {"bytes": png})
    write(tmp_path / "square" / "maze_dataset_train.parquet", maze_row("triangle"))
    assert solved(Maze(), tmp_path, 1) == [True, True]
    assert solved(Maze(), tmp_path, 0) == [False, False]
    assert "the size 32" in caplog.text
    exam = Maze().exam(Data(tmp_path), "test")
    assert {exam.groups(n)["shape and size"] for n in range(2)} == {"square 5", "circle 5"}
    assert Maze().exam(Data(tmp_path), "train").groups(0)["shape"] == "triangle"


def test_boards_are_read_too(tmp_path):
    puzzle, solution = Queens().draw(facts := Queens().make("test", 0, random.Random(0)))
    sample = json.dumps({"n": 4, "queens": [divmod(cell, 4) for cell in facts["queens"]]})
    write(tmp_path / "test.parquet", {"m_original_img": puzzle, "sol_img": solution, "sample_json": sample})
    assert [solved(Queens(), tmp_path, picture) for picture in (0, 1)] == [[False], [True]]
    with pytest.raises(DataError, match="the column 'metadata'"):
        Maze().exam(Data(tmp_path), "test")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"metadata": "{}"}, "row 1: metadata is not as AMAZE writes it"),
        ({"sol_img": None}, "row 1, sol_img holds neither"),
        ({"m_original_img": "abcd"}, "row 1, m_original_img is not a picture"),
    ],
)
def test_a_bad_row_is_named(tmp_path, change, message):
    write(tmp_path / "test.parquet", maze_row("square") | change)
    with pytest.raises(DataError, match=message):
        solved(Maze(), tmp_path, 1)


def test_a_missing_or_damaged_file_is_named(tmp_path):
    (tmp_path / "test.parquet").write_text("version https://git-lfs")
    for split, message in (("test", "cannot read .*test.parquet"), ("train", "no Parquet file with 'train'")):
        with pytest.raises(DataError, match=message):
            Maze().exam(Data(tmp_path), split)
