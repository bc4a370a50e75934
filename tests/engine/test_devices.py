import platform

import torch

from path_fast.engine import tuned
from path_fast.engine.devices import seed_device


def test_a_processor_without_a_name_is_known_by_its_architecture(monkeypatch):
    capabilities = {name: value for name, value in torch.cpu.get_capabilities().items() if name != "cpu_name"}
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    assert tuned.machine.__wrapped__(torch.device("cpu"))["processor"] == platform.machine()


def test_an_apple_gpu_is_seeded_by_its_own_generator(monkeypatch):
    monkeypatch.setattr(torch.mps, "manual_seed", (seeds := []).append)
    seed_device(torch.device("mps", 0), 5)
    assert seeds == [5]
