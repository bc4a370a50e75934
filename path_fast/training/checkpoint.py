"""A run's folder, and the checkpoint in it: one safetensors file with everything that the next update depends on."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Self

from filelock import FileLock, Timeout
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from .._files import SCRATCH_PREFIX, staging
from ..reference.weight_files import checksums, metadata_of, read_checked
from ..store.record import Record, RunError
from ..store.trained import CHECKPOINT
from ..tasks import Data

_LOCK = ".lock"


class Checkpoint(NamedTuple):
    record: Record
    data: Data
    network: dict[str, Tensor]
    step: dict[str, Tensor]  # optimisers, average and episodes; empty between two stages

    def save(self, folder: Path) -> None:
        parts = {"network": self.network, "step": self.step}
        tensors = {f"{part}/{name}": t.cpu().contiguous() for part in parts for name, t in parts[part].items()}
        data_folder = "" if self.data.folder is None else str(self.data.folder.resolve())
        with staging(folder) as scratch:
            header = {"record": self.record.model_dump_json(), "data_folder": data_folder}
            save_file(tensors, scratch / CHECKPOINT, header | checksums(tensors))

    @classmethod
    def load(cls, folder: Path, tensors: bool = True) -> Self:
        path = folder / CHECKPOINT
        if not path.is_file():
            raise RunError(f"{folder} has no {CHECKPOINT} to resume from; --from continues an exported model")
        try:
            header, stored = metadata_of(path), read_checked(path) if tensors else {}
        except (SafetensorError, ValueError) as error:
            raise RunError(f"{path} is damaged: {str(error).removeprefix('it is damaged: ')}") from error
        record, data_folder = Record.parse(header.get("record", ""), path), header.get("data_folder")
        network, step = (
            {name.removeprefix(part): tensor for name, tensor in stored.items() if name.startswith(part)}
            for part in ("network/", "step/")
        )
        return cls(record, Data(Path(data_folder) if data_folder else None, record.synthetic), network, step)


@contextmanager
def claimed(folder: Path, resume: bool) -> Iterator[None]:
    """Hold the folder against any other run. A new run takes only an empty one."""

    def check_empty() -> None:
        if not resume and any(not entry.name.startswith((_LOCK, SCRATCH_PREFIX)) for entry in folder.iterdir()):
            advice = "add --resume to go on with it, or " * (folder / CHECKPOINT).exists()
            raise RunError(f"{folder} is not empty: {advice}choose another --out")

    folder.mkdir(parents=True, exist_ok=True)
    check_empty()  # before the lock's own file lands in a stranger's folder
    try:
        lock = FileLock(folder / _LOCK).acquire(blocking=False)
    except Timeout:
        raise RunError(f"another process is training in {folder}") from None
    with lock:
        check_empty()
        for leftover in [*folder.glob(f"{SCRATCH_PREFIX}*"), *folder.glob(f"model/{SCRATCH_PREFIX}*")]:
            shutil.rmtree(leftover)  # from a process that was killed while it saved
        yield
