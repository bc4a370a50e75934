"""What is known about a run, beside its tensors. A checkpoint and an exported model each hold one of these."""

import datetime
import functools
import platform
import subprocess
from pathlib import Path
from typing import Annotated, Any, Self

import torch
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from .. import __version__
from .._world import World
from ..tasks import Data
from .told import told_by

FORMAT_VERSION = 1


class RunError(ValueError):
    """A folder that cannot be trained into or read from, or a run that cannot go on."""


class Position(BaseModel):
    stage: int = 0  # an index into the recipe's stages; one past the last when the run is complete
    step: int = 0  # updates in this stage
    covered: float = 0  # how many of the stage's steps they stand for: more, when a budget presses
    haste: float = 1  # how many each stands for at least, once the stage has nothing left to teach
    total_steps: int = 0
    seconds: float = 0


class Invocation(BaseModel):
    """One command that worked on the weights."""

    command: str
    code: str
    data: str
    device: str
    processes: int
    date: datetime.date
    seconds: float = 0

    @classmethod
    def starting(cls, command: str, data: Data, world: World) -> Self:
        cpu = f"{platform.machine()} CPU, {torch.get_num_threads()} thread{'s' * (torch.get_num_threads() > 1)}"
        device = torch.cuda.get_device_name(world.device) if world.device.type == "cuda" else cpu
        today = datetime.date.today()
        return cls(
            command=command, code=code_version(), data=str(data), device=device, processes=world.size, date=today
        )


class Options(BaseModel):
    """What the command said besides the recipe's name. A resumed run keeps it."""

    overrides: list[str] = []
    device: str | None = None
    backend: str = "auto"
    graphs: bool = True


class Record(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)  # an alias is the name in the file

    format_version: int = FORMAT_VERSION
    recipe: dict[str, Any]
    asked: dict[str, Any] = {}  # the fields that were fitted to the data, as they stood before
    synthetic: Annotated[bool, Field(alias="made_up")] = False  # the data was
    options: Options | None = None  # the first release stored none
    position: Position = Position()
    invocations: Annotated[list[Invocation], Field(alias="stints")] = []
    inherited: list[str] = []  # what the runs that it started from were told
    rounded: bool = True  # the exported weights are, to bf16
    results: list[dict[str, Any]] = []  # of `path-fast eval --card`
    card_checksum: str | None = None
    saved_again: bool = False  # from Python

    @classmethod
    def parse(cls, text: str | bytes, source: Path) -> Self:
        try:
            if (version := _Versioned.model_validate_json(text).format_version) != FORMAT_VERSION:
                raise RunError(f"{source} has format version {version}, and this release reads {FORMAT_VERSION}")
            return cls.model_validate_json(text)
        except ValidationError as error:
            raise RunError(f"{source} is not the record of a run: {error.errors()[0]['msg']}") from None

    @property
    def complete(self) -> bool:
        return self.position.stage >= len(self.recipe["stages"])

    @property
    def told(self) -> set[str]:
        return told_by(self.recipe) | {*self.inherited}

    @field_validator("recipe")
    @classmethod
    def _has_its_tables(cls, recipe: dict[str, Any]) -> dict[str, Any]:
        if lacking := [
            name for name in ("task", "model", "stages", "effort") if not isinstance(recipe.get(name), dict)
        ]:
            raise ValueError(f"its recipe has no {lacking[0]}")
        return recipe


class _Versioned(BaseModel):
    format_version: int


@functools.cache
def code_version() -> str:
    root = Path(__file__).resolve().parents[2]
    if not (root / ".git").exists():
        return __version__
    found = subprocess.run("git describe --always --dirty", shell=True, cwd=root, capture_output=True, text=True)
    return f"{__version__}, commit {found.stdout.strip() or 'unknown'}"
