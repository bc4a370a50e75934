import pytest
import torch

from path_fast.kernels.cpu import library
from path_fast.kernels.cpu.instruction_sets import INSTRUCTION_SETS

ARCHITECTURE = torch.cpu.get_capabilities()["architecture"]


@pytest.fixture(params=[name for name, each in INSTRUCTION_SETS.items() if each.architecture in (ARCHITECTURE, None)])
def instruction_set(request, monkeypatch):
    """Each one that this processor has."""
    if INSTRUCTION_SETS[request.param] not in library.supported():
        pytest.skip(f"this processor has no {request.param}")
    monkeypatch.setenv(library.VARIABLE, request.param)
    return library.current().instruction_set


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
