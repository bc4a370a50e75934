"""The file of points, which grows as they are measured."""

import datetime
import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, ValidationError

from .._files import write_rows
from ..engine.devices import processor_name
from ..store.record import code_version
from .points import Point, Reach
from .subjects import Subject

FORMAT_VERSION = 1


class _Row(BaseModel):
    model: str
    curve: str
    settings: dict[str, Any]
    value: float
    low: float
    high: float
    gflops: float | None
    seconds: float


class _File(BaseModel):
    models: dict[str, dict[str, Any]]
    points: list[_Row]


class Sweep:
    """A point that the file has is not measured again. Models that the file has and this run lacks stay in it."""

    def __init__(self, file: Path, device: torch.device, overwrite: bool = False) -> None:
        """With `overwrite`, a model's points give way to those of other weights, puzzles or machines."""
        self.file, self.overwrite = file, overwrite
        is_gpu, threads = device.type == "cuda", torch.get_num_threads()
        self.device = torch.cuda.get_device_name(device) if is_gpu else f"{processor_name()}, {threads} threads"
        try:
            stored = _File.model_validate_json(file.read_bytes()).model_dump()
        except (FileNotFoundError, ValidationError) as error:
            if isinstance(error, ValidationError) and not overwrite:
                raise ValueError(f"{file} holds something else than curves; --overwrite replaces it") from None
            stored = {"models": {}, "points": []}
        self.models: dict[str, dict[str, Any]] = stored["models"]
        self.rows: list[dict[str, Any]] = stored["points"]

    def missing(self, subject: Subject, reach: Reach, curves: Collection[str] = ()) -> list[Point]:
        """Of the named curves, or of all."""
        conditions = subject.conditions | {"device": self.device}
        earlier = self.models.get(subject.name, conditions)
        if changed := [name for name, value in conditions.items() if earlier.get(name) != value]:
            if not self.overwrite:
                what = "weights or settings" if changed[0] == "digest" else f"{changed[0]}, {earlier.get(changed[0])}"
                raise ValueError(f"{self.file} has {subject.name} with other {what}; --overwrite replaces its points")
            self.rows = [row for row in self.rows if row["model"] != subject.name]
        self.models[subject.name] = conditions
        asked = (point for point in subject.points(reach) if point.curve in (curves or [point.curve]))
        return [point for point in asked if all(row["curve"] != point.curve for row in self._alike(subject, point))]

    def measure(self, subject: Subject, point: Point) -> None:
        if (row := next(self._alike(subject, point), None)) is None:  # curves may meet
            accuracy, flops, seconds = subject.measure(point)
            row = {"model": subject.name, "curve": point.curve, "settings": point.settings}
            row |= {name: round(value, 4) for name, value in accuracy._asdict().items()}
            row |= {"gflops": flops and float(f"{flops / 1e9:.4g}"), "seconds": float(f"{seconds:.3g}")}
        self.rows.append(row | {"curve": point.curve})
        head = {"format_version": FORMAT_VERSION, "device": self.device, "torch": str(torch.__version__)}
        head |= {"path_fast": code_version(), "date": str(datetime.date.today()), "models": self.models}
        write_rows(self.file, head, "points", self.rows)

    def draw(self) -> Path:
        from .figure import draw

        draw(json.loads(self.file.read_bytes()), picture := self.file.with_suffix(".png"))
        return picture

    def _alike(self, subject: Subject, point: Point) -> Iterator[dict[str, Any]]:
        return (row for row in self.rows if (row["model"], row["settings"]) == (subject.name, point.settings))
