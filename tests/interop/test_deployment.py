import subprocess
import sys

import manual
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from commands import app
from small_model import small_model
from typer.testing import CliRunner

import path_fast

SMALL = {"hidden_size": 32, "num_heads": 2, "num_layers": 1, "h_cycles": 2, "l_cycles": 1, "n_sup": 2}
LOADER = """
import sys, torch
for file in sys.argv[1:]:
    given, expected = torch.load(file + ".example")
    torch.testing.assert_close(torch.export.load(file).module()(given)[0], expected, atol=2e-5, rtol=0)
assert "path_fast" not in sys.modules
"""


def test_exported_programs_hold_standard_operators_and_load_without_the_package(tmp_path):
    hrm = path_fast.TRM(7, 5, h_layers=1, one_step_gradient=True, prefix_len=1, num_puzzle_ids=1, **SMALL)
    cases = {"thinker": (path_fast.Thinker(**SMALL), torch.randn(3, 5, 32)), "hrm": (hrm, torch.randint(7, (3, 5)))}
    for name, (model, given) in cases.items():
        program = torch.export.export(model, (given[:2],), dynamic_shapes=[{0: torch.export.Dim("batch")}])
        targets = {str(node.target) for node in program.graph.nodes if node.op == "call_function"}
        assert all(target.startswith(("aten.", "<built-in")) for target in targets)
        torch.export.save(program, tmp_path / f"{name}.pt2")
        torch.save((given, model(given).logits.detach()), tmp_path / f"{name}.pt2.example")
    subprocess.run([sys.executable, "-c", LOADER, *(tmp_path / f"{name}.pt2" for name in cases)], check=True)


def test_a_model_around_the_thinker_still_gets_named_fields_when_it_is_exported():
    class Around(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.thinker = path_fast.Thinker(**SMALL)

        def forward(self, c):
            return self.thinker(c, self.thinker(c).state, n_sup=1).state.y

    model, c = Around(), torch.randn(2, 5, 32)
    torch.testing.assert_close(torch.export.export(model, (c,)).module()(c), model(c), atol=2e-5, rtol=0)


def test_the_manuals_recipes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path_fast.TRM(7, **SMALL).save("model.safetensors")
    exec(manual.code("use.md", "Deploy", "python"), names := {})
    torch.testing.assert_close(names["logits"], names["trm"](names["inputs"]).logits, atol=2e-5, rtol=0)
    manual.follow("use.md", "Deploy")
    assert [each.name for each in onnxruntime.InferenceSession("step.onnx").get_inputs()] == [
        "inputs",
        "y",
        "z",
        "fresh",
    ]


def converted(source, tmp_path):
    result = CliRunner().invoke(app, ["convert", str(source), str(tmp_path / "step.onnx"), "--to", "onnx"])
    assert result.exit_code == 0, result.output
    assert {node.domain for node in onnx.load(tmp_path / "step.onnx").graph.node} == {""}
    assert path_fast.__path__[0].encode() not in (tmp_path / "step.onnx").read_bytes()
    return onnxruntime.InferenceSession(tmp_path / "step.onnx")


@pytest.mark.parametrize(("seq_len", "mlp_t"), [(None, False), (6, True)])
def test_two_onnx_steps_are_a_think_of_two(tmp_path, seq_len, mlp_t):
    model = path_fast.TRM(7, seq_len, mlp_t=mlp_t, prefix_len=1, num_puzzle_ids=4, **SMALL)
    for weight in (model.puzzle_emb, model.q_head.weight):
        torch.nn.init.normal_(weight, std=0.2)
    model.save(tmp_path / "trm.safetensors")
    session, inputs, ids = converted(tmp_path / "trm.safetensors", tmp_path), torch.randint(7, (3, 6)), torch.arange(3)
    y = z = np.zeros((3, 7, 32), np.float32)
    for step in range(2):
        given = {"inputs": inputs.numpy(), "puzzle_ids": ids.numpy(), "fresh": np.full(3, step == 0)}
        logits, y, z, q_halt = session.run(None, given | {"y": y, "z": z})
    with torch.no_grad():
        expected = model(inputs, puzzle_ids=ids)
    np.testing.assert_allclose(logits, expected.logits, atol=5e-5)
    np.testing.assert_allclose(q_halt, expected.q_halt, atol=5e-5)


def test_a_pipeline_gives_its_thinkers_step(tmp_path):
    (pipe := small_model()).save_pretrained(tmp_path / "model")
    c = torch.randn(1, 4, 64)
    given = {"c": c.numpy(), "y": 0 * c.numpy(), "z": 0 * c.numpy(), "fresh": np.ones(1, bool)}
    logits = converted(tmp_path / "model", tmp_path).run(["logits"], given)[0]
    np.testing.assert_allclose(logits, pipe.thinker(c, n_sup=1).logits.detach(), atol=5e-5)
