"""The choice of a backend on GPUs that are only pretended."""

from contextlib import contextmanager
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
import triton

import path_fast
from path_fast.engine.backends import Options, Request, choose, gpu
from path_fast.kernels import hopper
from path_fast.kernels.launch import Card

GPU = torch.device("cuda", 1)


def test_a_machine_without_a_c_compiler_gets_the_reference_and_a_warning(monkeypatch):
    driver = Mock(**{"active.get_current_target.side_effect": RuntimeError("Failed to find C compiler.\nMore.")})
    monkeypatch.setattr(triton.runtime, "driver", driver)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    monkeypatch.setattr(gpu, "_why_no_triton", gpu._why_no_triton.__wrapped__)
    with pytest.warns(path_fast.SlowPathWarning, match=r"Triton does not start.*\(Failed to find C compiler\.\)$"):
        assert choose(Request("think", Options("auto"), GPU, torch.bfloat16)).name == "reference"
    with pytest.raises(path_fast.BackendError, match="Triton does not start"):
        choose(Request("think", Options("triton"), GPU, torch.bfloat16))


def test_probing_a_gpu_does_not_make_it_the_current_one(monkeypatch):
    current, probed = [0], []

    @contextmanager
    def on(device):
        before, current[0] = current[0], device.index
        yield
        current[0] = before

    def probe(_, index):
        current[0] = index
        probed.append(index)

    monkeypatch.setattr(torch.cuda, "device", on)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: current[0])
    for name, value in {"card": lambda _: Card(90, 132), "LIBRARY": Path(__file__), "call": probe}.items():
        monkeypatch.setattr(hopper, name, value)
    assert hopper.why_unsupported.__wrapped__(GPU) is None
    assert (probed, current) == ([1], [0])
