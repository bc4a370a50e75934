"""CLEVR as a task. Its solutions are a VAE's latents, so no model holds the VAE, and no update runs it."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, Self

import torch
from PIL import Image
from pydantic import NonNegativeInt, PositiveInt, model_validator
from torch import Tensor

from ..data import Data, DataError
from ..dice import Dice
from ..protocol import Exam, Examples, Layout, PictureTask, Split
from . import _latents, _pretrained, _puzzles, _scoring, _sources
from ._detector import Detector
from ._scenes import SLOTS, Scenes


class Clevr(PictureTask):
    objects: ClassVar[tuple[int, int]] = (SLOTS, _puzzles.FEATURES)
    kind: str = "clevr"
    # Each of these three is a name on the hub, a folder, or "random" for a tiny untrained model.
    vae: str = "stabilityai/sdxl-vae"
    finder: str = "IDEA-Research/grounding-dino-base"
    reader: str = "google/siglip-base-patch16-224"
    pixels: PositiveInt = 256
    latent_channels: PositiveInt = 4  # these two describe the VAE, so that a model can be built without it
    halvings: NonNegativeInt = 3
    grid: PositiveInt = 16
    train_size: PositiveInt = 70_000  # at most
    test_size: PositiveInt = 1000
    calibration_size: PositiveInt = 150  # the first validation scenes calibrate the judge, and are never set

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.pixels % 2**self.halvings:
            raise ValueError(f"a VAE cannot halve {self.pixels} pixels {self.halvings} times")
        return self

    @property
    def layout(self) -> Layout:
        return Layout(self.pixels // 2**self.halvings, self.latent_channels, self.grid)

    def puzzles(self, scenes: Scenes, seed: int = 0) -> Tensor:
        """What a model is given for these scenes. `seed` picks which end states each relation."""
        generator = torch.Generator().manual_seed(seed)
        return _puzzles.puzzles(scenes, Dice(len(scenes.present), torch.device("cpu"), generator=generator))

    def pictures(self, latents: Tensor) -> list[Image.Image]:
        """What a model's answers show."""
        return _latents.decode(self._vae(latents.device), latents)

    def examples(self, data: Data, device: torch.device) -> Callable[[Dice], Examples]:
        source = self._source(data, "train")
        scenes, latents = source.scenes.to(device), _latents.of_all(self._vae(device), source).to(device)

        def draw(dice: Dice) -> Examples:
            rows = dice.below(len(latents))
            return Examples(_puzzles.puzzles(scenes.select(rows), dice), latents[rows].float())

        return draw

    def exam(self, data: Data, split: Split) -> Exam:
        _pretrained.require_judge()
        source = self._source(data, "test")
        calibration = _scoring.Calibration.fit(source.scenes.select(slice(self.calibration_size)))
        name, scenes = source.name, source.scenes.select(slice(self.calibration_size, None))
        if split == "train":
            name, scenes, *_ = self._source(data, "train")
        elif len(scenes.present) == 0:
            raise DataError(f"{name} has no scene beyond the {self.calibration_size} of task.calibration_size")
        if _pretrained.RANDOM in (self.vae, self.finder, self.reader):
            name += ", judged by random models, so the figures mean nothing"
        puzzles = self.puzzles(scenes)
        finder, reader = _pretrained.load_finder(self.finder), _pretrained.load_reader(self.reader)
        load = functools.cache(lambda device: (self._vae(device), Detector(finder, reader, device)))

        def mark(numbers: Tensor, latents: Tensor) -> dict[str, Tensor]:
            (vae, detect), counts = load(latents.device), []
            for number, picture in zip(numbers.tolist(), _latents.decode(vae, latents), strict=True):
                scene = scenes.select(number)
                counts.append(_scoring.count(scene, detect(picture, scene.kinds[scene.present]), calibration))
            return _scoring.scores(counts)

        sizes = scenes.present.sum(1).tolist()
        return Exam(name, len(puzzles), puzzles.__getitem__, mark, lambda n: {"scene size": str(sizes[n])})

    def _source(self, data: Data, split: Split) -> _sources.Source:
        count = self.train_size if split == "train" else self.calibration_size + self.test_size
        if data.synthetic:
            return _sources.synthetic(split, count, self.pixels)
        return _sources.published(data, split, count, self.pixels)

    def _vae(self, device: torch.device) -> Any:
        return _pretrained.load_vae(self.vae, self.latent_channels, self.halvings).to(device)
