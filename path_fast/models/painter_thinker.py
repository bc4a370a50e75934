"""PaTh. It is stored as a `PaThPipeline`, with the parts that only training needs in a file beside it."""

import copy
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from .. import sampling
from ..evaluation import Answerer
from ..reference.couplings import ChannelAdapter, PatchHead
from ..reference.scene_encoder import Describer
from ..reference.weight_files import files_of, read_weights
from ..sampling.denoise import as_sampler
from ..sampling.plain import read_model
from ..tasks import Layout, Task
from ..tasks.pairs import PairTask
from . import SHARD_BYTES, WEIGHTS, Dynamics, Effort, Model
from ._coder import Coder
from ._painting import Painting, defaults_of
from ._tying import Tying
from ._unet import Widths, in_patches, layout_of, make_dit, make_scheduler, make_unet, objects_of

_NOT_STEERINGS = {"kind", "painter", "pixel_range", "grid", "positions", "tied", "timesteps"}
_NOT_STEERINGS |= {"codes", "coder_width", "gallery", "patch_head"}


class PainterThinker(Model, Dynamics):
    """The defaults are the paper's for Sudoku."""

    training_only = ("halting_head", "coder", "describer", "patch_head")
    offers = ("breadth",)
    kind: str = "painter-thinker"
    # A trained Painter to keep frozen: a diffusers folder or hub name, or a PaTh, whose adapter then comes along.
    # Its own widths, layers and scheduler hold, whatever the fields below say.
    painter: str | None = None
    pixel_range: tuple[float, float] | None = None  # its black and white. A diffusers model has −1 and 1.
    grid: PositiveInt | None = None  # grid × grid tokens, in place of the task's own number
    encoder_widths: Widths = (128, 256, 256)  # for scenes only the first counts
    encoder_codes: NonNegativeInt = 0  # these two as `Steering` describes them
    draft_width: NonNegativeInt = 0
    encoder_sees_x_t: bool = True
    hint: NonNegativeInt | None = None  # the encoder sees the Painter's guess at this timestep or a later one, not x_t
    encoder_timestep: bool = False
    # The paper has no position table. "regions" starts one from the task's structure, such as rows, columns and boxes.
    positions: Literal["none", "random", "regions"] = "none"
    rope: Literal["1d", "2d"] = "1d"  # "2d" turns half of a head by the token's row, and half by its column
    hidden_size: PositiveInt = 512
    num_heads: PositiveInt = 8
    num_layers: PositiveInt = 2
    h_cycles: PositiveInt = 3
    l_cycles: PositiveInt = 6
    n_sup: PositiveInt = 16
    out_features: PositiveInt = 11
    mlp_t: bool = False  # mix the tokens with an MLP, in place of the paper's attention
    groups: NonNegativeInt = 0  # or through so many learned groups, as `Thinker` describes
    neighbours: bool = True  # with groups, also by a 3 × 3 convolution
    tied: bool = False  # tie its weights by the task's relations, and between the encoder's codes
    expansion: PositiveFloat = 4
    coupling: Literal["controlnet", "dit", "concat", "none"] = "controlnet"  # as `Steering` describes them
    bridge: Literal["softmax", "normalized", "logits"] = "softmax"  # into a ControlNet; the others take the logits
    painter_widths: Widths = (32, 64, 64)
    painter_layers_per_block: PositiveInt = 2
    painter_patch: PositiveInt = 1
    puzzle_pixels: bool = False  # the adapter sees the puzzle too, so the Thinker need only carry the answer
    paints_changes: bool = False  # the Painter paints the solution less the puzzle
    timesteps: PositiveInt = 100
    codes: NonNegativeInt = 0  # how many kinds of cell the coder looks for. With 0 there is no coder.
    coder_width: PositiveInt = 32
    gallery: PositiveInt = 900  # cells kept of each code
    patch_head: bool = False  # a linear map from a token's logits to its pixels, for the objective "patches"

    def build(self, task: Task) -> "PaTh":
        return PaTh(self, task)

    @property
    def declared_symbols(self) -> int | None:
        return self.codes or self.encoder_codes

    def steering_settings(self, layout: Layout) -> dict[str, Any]:
        return self.model_dump(exclude=_NOT_STEERINGS) | {
            "grid": layout.grid,
            "groups": self.groups or None,
            "encoder_positions": self.positions != "none",
        }

    def asks_of(self, task: Task) -> dict[str, Any]:
        if self.painter is None or not isinstance(task, PairTask):
            return {}
        return dict(zip(("pixels", "channels"), _pictures_of(load_painter(self.painter)), strict=True))

    def answerer(self, network: nn.Module, effort: Effort, dtype: torch.dtype) -> Answerer:
        return Painting(self.pipeline(network, effort, dtype), effort)

    def pipeline(self, network: Any, effort: Effort, dtype: torch.dtype | None = None) -> Any:
        """With the effort's sampler and guidance. It shares the weights of a stored model that has this dtype."""
        if not isinstance(network, StoredPaTh):
            pipe = self._assembled(network, effort)
        else:
            is_shared = dtype in (None, network.thinker.lm_head.weight.dtype)
            pipe = (copy.copy if is_shared else copy.deepcopy)(network.pipe)
            pipe.scheduler = as_sampler(pipe.scheduler, effort.sampler)
        pipe.register_to_config(guidance_scale=effort.guidance)
        pipe.set_progress_bar_config(disable=True)
        for model in filter(None, (pipe.steering, pipe.painter)):
            for parameter in model.parameters():
                parameter.data = parameter.data.contiguous()  # training keeps convolutions channels-last
            nn.Module.to(model, dtype=dtype)  # diffusers' own `to` warns of fp32 modules, of which there are none
        return pipe.run_on(network.thinker.backend, precision=network.thinker.precision)

    def _assembled(self, network: Any, effort: Effort) -> Any:
        with torch.device("meta"):
            steering = sampling.Steering.from_config(network.steering_config)
        for part in ("encoder", "thinker", "adapter", "dead_end_head"):
            setattr(steering, part, copy.deepcopy(getattr(network, part)))
        scheduler = as_sampler(copy.deepcopy(network.scheduler), effort.sampler)
        defaults = defaults_of(effort, self.n_sup)
        return sampling.PaThPipeline(steering, copy.deepcopy(network.painter), scheduler, **defaults)

    def save(self, network: nn.Module, effort: Effort, folder: Path) -> None:
        self.pipeline(network, effort).save_pretrained(folder, max_shard_size=SHARD_BYTES)
        helpers = {name: part for name, part in network.named_children() if name in self.training_only}
        super().save(nn.ModuleDict(helpers), effort, folder)

    def read(self, folder: Path) -> dict[str, Tensor]:
        pipe = read_model(folder)
        self.require_alike(pipe.steering.config, ("num_heads", "bridge", "rope"), folder)
        painter = {} if pipe.painter is None else pipe.painter.state_dict(prefix="painter.")
        training_only = read_weights(folder / WEIGHTS) if files_of(folder / WEIGHTS)[0].exists() else {}
        return training_only | pipe.steering.state_dict() | painter

    def load(self, task: Task, folder: Path) -> "StoredPaTh":
        pipe, (size, channels, _) = read_model(folder), layout_of(task)
        if pipe.steering.picture_shape != (channels, size, size):
            shapes = f"its pictures are {pipe.steering.picture_shape}, and the task's {(channels, size, size)}"
            raise ValueError(f"{folder} does not fit the task: {shapes}")
        return StoredPaTh(pipe)

    def adopted(self, checkpoint: Any, task: Task, puzzle_id: int | None, knows_task: bool) -> "StoredPaTh":
        return StoredPaTh(copy.deepcopy(checkpoint))


class StoredPaTh(nn.Module):
    """A pipeline as it was loaded, with all its own settings, where a `PaTh` is expected."""

    def __init__(self, pipe: Any) -> None:
        super().__init__()
        self.pipe, self.steering, self.painter = pipe, pipe.steering, pipe.painter

    @property
    def thinker(self) -> Any:
        return self.steering.thinker


class PaTh(nn.Module):
    def __init__(self, settings: PainterThinker, task: Task) -> None:
        super().__init__()
        if settings.codes > settings.out_features:
            raise ValueError(f"{settings.codes} codes do not fit the Thinker's {settings.out_features} out_features")
        layout, width, objects = layout_of(task), settings.hidden_size, objects_of(task)
        if settings.grid not in (None, layout.grid):
            if settings.codes or settings.positions == "regions" or settings.coupling == "concat":
                raise ValueError("codes, regions and labels belong to the task's cells, so they take no other grid")
            layout = layout._replace(grid=settings.grid or layout.grid)
        if settings.codes and (objects or settings.coupling != "controlnet" or settings.hint is not None):
            raise ValueError("codes are for pictures of cells, with the ControlNet coupling and without a hint")
        if settings.codes and settings.paints_changes:
            raise ValueError("codes stand for whole cells, so they do not go with model.paints_changes")
        if settings.tied and not (settings.mlp_t and settings.encoder_codes):
            raise ValueError("model.tied needs model.mlp_t and model.encoder_codes")
        config = settings.steering_settings(layout) | {"objects": objects}
        if settings.painter is None:
            if settings.pixel_range is not None:
                raise ValueError("model.pixel_range is that of a model.painter; one that is trained here has 0 and 1")
            steering = sampling.Steering(image_size=layout.size, image_channels=layout.channels, **config)
            self.painter = _make_painter(settings, layout, width if objects else None)
            with torch.device("cpu"):  # a network may be built without weights, and a schedule needs numbers
                self.scheduler = make_scheduler(settings.timesteps, latent=bool(objects))
        else:
            self.painter, self.scheduler, _ = pretrained = load_painter(settings.painter)
            steering = _steering_for(pretrained, settings, layout, config)
        self.layout, self.timesteps, self.steering_config = layout, len(self.scheduler), dict(steering.config)
        self.encoder, self.thinker, self.adapter = steering.encoder, steering.thinker, steering.adapter
        self.dead_end_head, self.paints_changes = steering.dead_end_head, steering.config.paints_changes
        self.tying: nn.Module | None = Tying(self.thinker, task.relations(), steering) if settings.tied else None
        self.describer = None if objects is None else Describer(*objects, width)
        self.hint = steering.make_hint(self.painter, self.scheduler)
        self.coder = Coder(layout, settings.codes, settings.coder_width, settings.gallery) if settings.codes else None
        self.patch_head = _make_patch_head(settings, layout) if settings.patch_head else None
        self.halting_head = nn.Linear(2 * width, 1)  # on the first token of y, before and after a supervision step
        nn.init.zeros_(self.halting_head.weight)
        nn.init.constant_(self.halting_head.bias, -1)
        if settings.positions != "none":
            regions = task.regions() if settings.positions == "regions" else torch.arange(layout.grid**2)[None]
            vectors = [torch.randn(int(numbers.max()) + 1, width)[numbers] for numbers in regions]
            self.encoder.positions.data = torch.stack(vectors).sum(0) / (len(vectors) * width) ** 0.5


def load_painter(name: str) -> Any:
    from . import _pretrained  # and with it diffusers

    return _pretrained.load_painter(name)


def _pictures_of(pretrained: Any) -> tuple[int, int]:
    """Their size and channels."""
    unet, _, earlier = pretrained
    patch = 1 if earlier is None else earlier.config.painter_patch
    return unet.config.sample_size * patch, unet.config.in_channels // patch**2


def _steering_for(pretrained: Any, settings: PainterThinker, layout: Layout, config: dict[str, Any]) -> Any:
    unet, _, earlier = pretrained
    if (theirs := _pictures_of(pretrained)) != (layout.size, layout.channels):
        sizes = f"{theirs[0]} pixels with {theirs[1]} channels, and the task {layout.size} with {layout.channels}"
        raise ValueError(f"the Painter {settings.painter} paints {sizes}")
    if settings.coupling != "controlnet":
        raise ValueError("model.painter is steered by the coupling 'controlnet'")
    usual_range = (-1.0, 1.0) if earlier is None else earlier.config.pixel_range
    config = {name: value for name, value in config.items() if not name.startswith("painter_")}
    config["painter_patch"] = 1 if earlier is None else earlier.config.painter_patch
    config["paints_changes"] = earlier is not None and earlier.config.paints_changes
    steering = sampling.Steering.for_painter(unet, **config, pixel_range=settings.pixel_range or usual_range)
    shared = ("out_features", "bridge", "grid", "puzzle_features", "puzzle_pixels")
    if earlier is not None and all(earlier.config[name] == steering.config[name] for name in shared):
        steering.adapter = earlier.adapter.train()
    return steering


def _make_patch_head(settings: PainterThinker, layout: Layout) -> PatchHead:
    if layout.size % layout.grid:
        raise ValueError(f"model.patch_head: {layout.size} pixels do not divide into {layout.grid} patches a side")
    head = PatchHead(settings.out_features, layout.channels, layout.size // layout.grid)
    head.proj.reset_parameters()  # from zero, it would learn one feature at a time
    if settings.puzzle_pixels:  # changes are few, and a loud start teaches the Thinker to say nothing
        for parameter in head.parameters():
            parameter.data /= 32
    return head


def _make_painter(settings: PainterThinker, layout: Layout, text_width: int | None) -> Any:
    shape = (settings.painter_widths, settings.painter_layers_per_block)
    if settings.coupling == "none":
        return None
    if settings.coupling == "dit":
        return make_dit(layout, layout.channels, *shape)
    told = ChannelAdapter.WIDTH if settings.coupling == "concat" else 0
    layout = in_patches(layout, settings.painter_patch)
    return make_unet(layout, layout.channels + told, *shape, text_width)
