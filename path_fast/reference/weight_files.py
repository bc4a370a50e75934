"""The files that hold weights: exactly those that a model names, each with a checksum for every tensor.

The checksums are in a file's own metadata, which other readers pass over. A file without them is read unchecked.
"""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import xxhash
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from .weights import reading

CHECKSUMS = "xxh3_64"
_SHARD = re.compile(r"-\d{5}-of-\d{5}")


def checksums(tensors: Mapping[str, Tensor]) -> dict[str, str]:
    """As metadata. The tensors are contiguous, and on the CPU."""
    return {CHECKSUMS: json.dumps({name: _checksum(tensors[name]) for name in sorted(tensors)})}


def _checksum(tensor: Tensor) -> str:
    digest = xxhash.xxh3_64(f"{tensor.dtype} {list(tensor.shape)}".encode())
    digest.update(tensor.detach().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def metadata_of(file: Path) -> dict[str, str]:
    with safe_open(file, "pt") as stored:
        return stored.metadata() or {}


def read_checked(file: Path) -> dict[str, Tensor]:
    """The tensors are mapped from the file. One that is missing is for the model to name."""
    tensors, stored = load_file(file), metadata_of(file).get(CHECKSUMS, "{}")
    try:
        expected = dict(json.loads(stored))
    except (ValueError, TypeError):
        raise ValueError("it is damaged: its checksums cannot be read") from None
    for name, tensor in tensors.items():
        if name in expected and _checksum(tensor) != expected[name]:
            raise ValueError(f"it is damaged: {name} does not match its checksum")
    return tensors


def files_of(file: Path, index: Path | None = None) -> list[Path]:
    """That file, or the shards that its index lists."""
    if not (index := index or file.with_name(f"{file.name}.index.json")).is_file():
        return [file]
    listed = read_json(index)
    with reading(index):
        return sorted({index.with_name(shard) for shard in listed["weight_map"].values()})


def read_weights(file: Path, index: Path | None = None) -> dict[str, Tensor]:
    weights: dict[str, Tensor] = {}
    for each in files_of(file, index):
        with reading(each):
            weights |= read_checked(each)
    return weights


def add_checksums(file: Path, index: Path | None = None) -> None:
    """To what another library has just written."""
    for each in files_of(file, index):
        tensors = {name: tensor.clone() for name, tensor in load_file(each).items()}
        save_file(tensors, each, metadata_of(each) | checksums(tensors))


def unsharded(file: Path) -> Path:
    """The one file that a shard, or an index of shards, stands in for."""
    return file.with_name(_SHARD.sub("", file.name).removesuffix(".index.json"))


def read_json(file: Path) -> dict[str, Any]:
    with reading(file):
        try:
            contents = json.loads(file.read_bytes())
        except ValueError as error:
            raise ValueError(f"it is truncated, or not JSON ({error})") from error
        if not isinstance(contents, dict):
            raise ValueError("it does not hold a JSON object")
    return contents
