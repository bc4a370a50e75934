"""Reads other projects' files as plain data. No code that a file names is ever imported or run."""

import os
import pickle
import re
import textwrap
import threading
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
import yaml
from safetensors import SafetensorError
from torch import Tensor

from ..reference.weights import CheckpointError

File = str | os.PathLike[str]

CONFIG_NAME, MAX_CONFIG_BYTES = "all_config.yaml", 1 << 20
_MAPPINGS = ("AttributeDict", "defaultdict")
_WRAPPERS = re.compile(r"^(?:module\.|model\.)*")  # DDP, and the loss head
_unpickling = threading.Lock()  # PyTorch has one list of allowed classes for the whole process


class Inert:
    """Takes the place of every class and function that a pickle names, such as EqR's carry or NumPy's generator."""

    def __new__(cls, *_: object) -> "Inert":
        return super().__new__(cls)

    def __setstate__(self, _: object) -> None:
        pass


class _InertMapping:
    def __new__(cls, *_: object) -> Any:
        return {}


class _PlainLoader(yaml.SafeLoader):
    """Reads a value that is tagged as a Python object as None."""


_PlainLoader.add_multi_constructor("tag:yaml.org,2002:python/", lambda *_: None)


def is_safetensors(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(9)[8:] == b"{"


def read_contents(path: Path) -> Mapping[str, Any]:
    try:
        if is_safetensors(path):
            return safetensors.torch.load_file(path)
        if not zipfile.is_zipfile(path):
            with path.open("rb") as file:
                cut_short = file.read(2) == b"PK"
            foreign = "it is neither a safetensors file nor a torch.save of PyTorch 1.6 or later"
            raise CheckpointError("it is truncated" if cut_short else foreign if path.stat().st_size else "it is empty")
        contents = _unpickled(path)
    except (CheckpointError, OSError, SafetensorError):
        raise
    except pickle.UnpicklingError as error:
        raise CheckpointError("it cannot be read without running pickled code, which is never done") from error
    except Exception as error:  # a damaged pickle can fail in any way
        cause = textwrap.shorten(f"{type(error).__name__}: {error}", 120)
        raise CheckpointError(f"it is damaged, or not from torch.save ({cause})") from error
    if not isinstance(contents, Mapping):
        raise CheckpointError("it holds no state dict. A pickled model is not read: save its state_dict()")
    return contents


def _unpickled(path: Path) -> Any:
    with _unpickling:
        named = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        # PyTorch keeps one name for each object, so every name needs a stand-in of its own.
        kinds = (_InertMapping if name.endswith(_MAPPINGS) else Inert for name in named)
        stand_ins = [(type("Inert", (kind,), {}), name) for kind, name in zip(kinds, named, strict=True)]
        with torch.serialization.safe_globals(stand_ins):  # type: ignore[arg-type]
            return torch.load(path, map_location="cpu", weights_only=True, mmap=True)


def config_beside(path: Path) -> Mapping[str, Any]:
    file = path.with_name(CONFIG_NAME)
    if not file.is_file():
        return {}
    if file.stat().st_size > MAX_CONFIG_BYTES:
        raise CheckpointError(f"the {CONFIG_NAME} beside it is larger than {MAX_CONFIG_BYTES >> 20} MiB")
    try:
        config = yaml.load(file.read_bytes(), _PlainLoader)
    except yaml.YAMLError as error:
        raise CheckpointError(f"the {CONFIG_NAME} beside it is not YAML: {error}") from error
    if not section(config, "arch"):
        raise CheckpointError(f"the {CONFIG_NAME} beside it has no 'arch' section")
    return config


def section(contents: object, *keys: str) -> Mapping[str, Any]:
    """The nested mapping at `keys`, or an empty one."""
    for key in keys:
        contents = contents.get(key) if isinstance(contents, Mapping) else None
    return contents if isinstance(contents, Mapping) else {}


def unwrapped(state: Mapping[str, Any]) -> dict[str, Tensor]:
    """The tensors of a state dict, without what torch.compile, DDP and a loss head put into their names."""
    tensors = {name: value for name, value in state.items() if isinstance(name, str) and isinstance(value, Tensor)}
    for name, tensor in tensors.items():
        if tensor.is_meta or tensor.layout != torch.strided or tensor.nbytes > tensor.untyped_storage().nbytes():
            raise CheckpointError(f"{name} does not hold a value for each of its elements")
    return {_plain(name): tensor for name, tensor in tensors.items()}


class Stored(NamedTuple):
    weights: dict[str, Tensor]
    shadow: Mapping[str, Any]  # the EMA of some of them; empty if there is none
    is_wrapped: bool  # they lay under a key, beside other training state


def find_weights(contents: Mapping[str, Any]) -> Stored:
    """A fork may keep a model's weights, and their average, under keys of any name."""

    def is_model(state: object) -> bool:
        names = (_plain(name) for name in section(state) if isinstance(name, str))
        return any(name.startswith(("inner.", "lenet.", "thinker.inner.")) for name in names)

    found = {
        str(key): state
        for key, value in contents.items()
        for state in (value, section(value, "shadow"))
        if is_model(state)
    }
    averages = [key for key in found if re.search(r"(?<![a-z])ema(?![a-z])", key.lower())]
    raw = [key for key in found if key not in averages] or averages
    for keys in (raw, averages):
        if len(keys) > 1:
            raise CheckpointError(f"it is ambiguous: it holds a model under each of {', '.join(keys)}")
    callbacks = (section(callback, "shadow") for callback in section(contents, "callbacks").values())
    shadow = found[averages[0]] if averages else next(filter(None, callbacks), None)
    # An average in a form that is not understood has to be refused, and not passed over.
    shadow = shadow or section(contents, "ema", "shadow") or section(contents, "ema_state")
    return Stored(unwrapped(found[raw[0]] if raw else contents), shadow, bool(raw))


def _plain(name: str) -> str:
    return _WRAPPERS.sub("", name.replace("_orig_mod.", ""))


def with_ema(
    weights: dict[str, Tensor], shadow: Mapping[str, Any], wanted: bool | None
) -> tuple[dict[str, Tensor], str]:
    """The weights to take, and a remark that says which they are."""
    if not shadow:
        if wanted:
            raise CheckpointError("EMA weights were asked for, and it has none")
        return weights, "EMA weights not taken: the file has none"
    if wanted is False:
        return weights, "EMA weights not taken, as asked"
    if not (averaged := unwrapped(shadow)):
        raise CheckpointError("its EMA is not a state dict; ema=False takes the raw weights")
    return weights | averaged, "EMA weights taken"


class Weights(dict[str, Tensor]):
    """A state dict that names the weight which it lacks."""

    def __missing__(self, name: str) -> Tensor:
        raise CheckpointError(f"it lacks the weight {name}")

    def sizes(self, name: str, dimensions: int = 2) -> torch.Size:
        if self[name].ndim != dimensions or self[name].numel() == 0:
            raise CheckpointError(f"{name} has shape {tuple(self[name].shape)}")
        return self[name].shape

    def count(self, template: str) -> int:
        """How many of template.format(0), template.format(1), ... begin a name."""
        return next(n for n in range(len(self) + 1) if not any(name.startswith(template.format(n)) for name in self))


def require(settings: Mapping[str, Any], names: list[str], hint: str) -> None:
    if missing := [name for name in names if name not in settings]:
        raise CheckpointError(f"its weights cannot tell {', '.join(missing)}: give {hint}")
