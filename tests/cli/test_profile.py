import json
import re

import pytest
from commands import app
from small_model import small_model
from typer.testing import CliRunner

from path_fast import TRM
from path_fast.diagnostics.kernel_table import Launch, Row, kernel_rows
from path_fast.kernels.ledger import Entry


@pytest.mark.parametrize("work", ["think", "painter", "solve"])
def test_profile_prints_a_table_a_trace_and_the_nsight_commands(tmp_path, monkeypatch, work):
    monkeypatch.chdir(tmp_path)
    small_model().save_pretrained("small")
    (tmp_path / "trace-1.json").write_text("an earlier trace")
    result = CliRunner().invoke(app, ["profile", "--work", work, "--batch", "1", "--n-sup", "1", "--model", "small"])
    assert result.exit_code == 0, result.output
    assert result.stdout.startswith(f"{work} at batch 1")
    assert "GFLOP/s" in result.stdout
    assert result.stdout.count(f"path-fast profile --work={work} --batch=1 --n-sup=1 --model=small") == 3
    assert "perf record" in result.stdout
    assert ("gate and up" if work == "think" else "conv 3×3") in result.stdout
    assert json.loads((tmp_path / "trace-2.json").read_text())["traceEvents"]
    assert (tmp_path / "trace-1.json").read_text() == "an earlier trace"


def test_profile_takes_a_symbolic_model_in_a_runs_folder(tmp_path):
    TRM(hidden_size=32, num_heads=2, l_cycles=1).save(tmp_path / "model" / "model.safetensors")
    arguments = [
        "profile",
        "--model",
        str(tmp_path),
        "--device",
        "cpu",
        "--backend",
        "reference",
        "--trace",
        str(tmp_path / "new/trace.json"),
    ]
    printed = CliRunner().invoke(app, arguments).stdout
    assert re.search(r"aten::mm \d+×32, 32×96", printed)
    assert printed.endswith(f"--work=think --model={tmp_path} --backend=reference --no-graphs --bare\n")
    assert json.loads((tmp_path / "new" / "trace.json").read_text())["traceEvents"]
    assert "this one is symbolic" in CliRunner().invoke(app, [*arguments, "--work", "painter", "--overwrite"]).stderr


def test_a_dependent_launch_is_not_charged_for_waiting():
    product = "void path_fast::thinker_product<path_fast::Tile<128>, path_fast::Residual<128> >(CUtensorMap_st)"
    launches = [Launch("thinker_attention", 0, 30), Launch(product, 1, 40), Launch("void at::native::fill", 50, 52)]
    ledger = [Entry("", 5, 6), Entry("depth 512", 7, 8)]
    assert kernel_rows(launches, ledger) == [
        Row("thinker_attention", 1, 30, 5, 6),
        Row("thinker_product Residual, depth 512", 1, 10, 7, 8),
        Row("fill", 1, 2),
    ]
    with pytest.raises(ValueError, match="saw 1 of 2"):
        kernel_rows(launches[1:], ledger)
