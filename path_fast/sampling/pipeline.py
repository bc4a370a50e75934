"""PaTh as a diffusers pipeline."""

import functools
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from diffusers import (
    DDIMScheduler,
    DDPMScheduler,
    DiffusionPipeline,
    ImagePipelineOutput,
    PixArtTransformer2DModel,
    UNet2DConditionModel,
    UNet2DModel,
)
from diffusers.image_processor import VaeImageProcessor
from huggingface_hub import HfApi
from torch import Tensor

from .._companions import CARD, RECORD, Companions
from .._names import downloaded, located
from ..reference.thinker import depth_of
from ..reference.weights import reading
from .denoise import Generators
from .folder import described_in, read_parts, save_whole, superseded
from .inputs import Pictures
from .model import PaThModel
from .schedule import AnySchedule
from .steering import Steering

_CLASSES = (Steering, UNet2DModel, UNet2DConditionModel, PixArtTransformer2DModel, DDIMScheduler, DDPMScheduler)


@dataclass
class PaThOutput(ImagePipelineOutput):
    """`Painted`, which describes the fields, as diffusers' kind of output."""

    steps: Tensor
    guesses: Tensor | None = None
    logits: Tensor | None = None
    clues: Tensor | None = None
    reread: Tensor | None = None
    symbols: Tensor | None = None


class PaThPipeline(PaThModel, DiffusionPipeline):
    """Paints the solutions of puzzles that are given as pictures.

    `scheduler` is a `DDIMScheduler` or a `DDPMScheduler`. `guidance_scale` is the default of every call, and is saved
    with the model: one whose null branch was never trained needs 1. So is `schedule`, which is a name, a `Schedule`,
    an `Adaptive` or a `Search`; on a CPU, `cpu_schedule` comes before it.

    `last_backend` tells what the latest call's encoder, adapter and Painter ran on, and `thinker.last_backend` the same
    for the Thinker. `painter_conditions` holds further keywords of the UNet's forward, such as `class_labels`, with
    tensors of batch 1; they are not saved.
    """

    _optional_components: ClassVar[list[str]] = ["painter"]
    _companions = Companions()

    def __init__(
        self,
        steering: Steering,
        painter: UNet2DModel | UNet2DConditionModel | PixArtTransformer2DModel | None,
        scheduler: DDIMScheduler | DDPMScheduler,
        guidance_scale: float = 2.0,
        schedule: Any = None,
        cpu_schedule: Any = None,
    ) -> None:
        super().__init__(steering, painter, scheduler, guidance_scale, schedule, cpu_schedule)

    @functools.wraps(PaThModel.stream)
    def stream(self, *args: Any, **named: Any) -> Iterator[Any]:
        return (PaThOutput(*out) for out in super().stream(*args, **named))

    def __call__(
        self,
        puzzles: Pictures,
        schedule: str | AnySchedule | None = None,
        num_inference_steps: int | None = None,
        n_sup: int | None = None,
        guidance_scale: float | None = None,
        generator: Generators = None,
        output_type: str = "pt",
        return_dict: bool = True,
    ) -> Any:
        """Solve `puzzles`, which are (batch, channels, size, size) in [0, 1], or PIL pictures, and give a `PaThOutput`.

        - `schedule`: "standard", "efficient", "quick", "adaptive", "search", or an object of your own. The
          default is the model's, and if it has none "standard" on a GPU and "quick" elsewhere.
        - `num_inference_steps`, `n_sup`: the denoising steps and supervision steps of a named schedule.
        - `guidance_scale`: 1 turns guidance off, and None takes the model's own.
        - `generator`: the source of the pictures' noise, or a list with one for each puzzle. Any noise inside the
          Thinker follows `torch.manual_seed`.
        - `output_type`: `.images` is "pt" (fp32 in [0, 1], shaped like `puzzles`), "np" or "pil".
        """
        if output_type not in ("pt", "np", "pil"):
            raise ValueError(f"output_type must be 'pt', 'np' or 'pil', got {output_type!r}")
        if output_type != "pt" and self.steering.config.objects:
            raise ValueError("a scene is painted as latents: take them as 'pt', and give them to the task's pictures()")
        schedule = self.make_schedule(schedule, num_inference_steps, n_sup)
        (out,) = self.stream([(puzzles, generator)], schedule, guidance_scale)
        images = VaeImageProcessor(do_normalize=False).postprocess(out.images, output_type)
        return PaThOutput(**{**out, "images": images}) if return_dict else (images,)

    @classmethod
    def from_pretrained(
        cls,
        pretrained_model_name_or_path: str | os.PathLike[str],
        *,
        dtype: torch.dtype | None = None,
        torch_dtype: torch.dtype | None = None,
        variant: str | None = None,
        revision: str | None = None,
        **parts: Any,
    ) -> Self:
        """Read a folder, a shipped model, or OWNER/NAME on the Hugging Face hub at a `revision`. No code of it is run.

        It comes to the CPU, in fp32 unless `dtype` or its older name `torch_dtype` says otherwise.
        A `steering`, `painter`, `scheduler` or `guidance_scale` that is given takes the place of the stored one.
        Weights come from safetensors alone, and a `CheckpointError` names a file that is damaged or does not fit.
        """
        folder = located(pretrained_model_name_or_path, revision)
        read = read_parts(folder, parts, dtype or torch_dtype, variant, {kind.__name__: kind for kind in _CLASSES})
        with reading(folder):
            pipe = cls(**read)
        if "steering" not in parts:
            pipe._companions = Companions.read(described_in(folder))
        return pipe

    def save_pretrained(
        self,
        save_directory: str | os.PathLike[str],
        safe_serialization: bool = True,
        variant: str | None = None,
        max_shard_size: int | str | None = None,
    ) -> None:
        """As in diffusers, with the task and the card of a model that had them.

        However it ends, the folder then loads as the old model or as the new.
        """
        if not safe_serialization:
            raise ValueError("a PaThPipeline is stored as safetensors only")
        self.steering.register_to_config(**depth_of(self.thinker), cpu_precision=self.thinker.cpu_precision)
        write = functools.partial(super().save_pretrained, variant=variant, max_shard_size=max_shard_size)
        save_whole(Path(save_directory), write, variant, self._companions.saved_again())

    def push_to_hub(
        self,
        repo_id: str,
        commit_message: str | None = None,
        private: bool | None = None,
        token: str | None = None,
        create_pr: bool = False,
        safe_serialization: bool = True,
        variant: str | None = None,
        subfolder: str | None = None,
    ) -> Any:
        """As in diffusers, but with the model's own card. One that was edited on the hub stays."""
        hub, inside = HfApi(token=token), f"{subfolder}/" if subfolder else ""
        with tempfile.TemporaryDirectory() as scratch:
            self.save_pretrained(scratch, safe_serialization, variant)
            repo_id = hub.create_repo(repo_id, private=private, exist_ok=True).repo_id
            theirs = Companions()
            if hub.file_exists(repo_id, inside + CARD):
                theirs = Companions.read(downloaded(repo_id, [inside + CARD, inside + RECORD], token=token) / inside)
            return hub.upload_folder(
                repo_id=repo_id,
                folder_path=scratch,
                path_in_repo=subfolder,
                commit_message=commit_message,
                create_pr=create_pr,
                ignore_patterns=[CARD] * theirs.has_edited_card,
                delete_patterns=superseded(variant),
            )
