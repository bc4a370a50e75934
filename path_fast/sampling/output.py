"""What a call of the pipeline returns."""

from dataclasses import dataclass

from diffusers import ImagePipelineOutput
from torch import Tensor


@dataclass
class PaThOutput(ImagePipelineOutput):
    steps: Tensor  # (batch,) on the CPU: the supervision steps that each puzzle got in all
    guesses: Tensor | None = None  # the same for the guesses of a search
    logits: Tensor | None = None  # (batch, tokens, outputs): the answers that a search found, and had painted
    # (batch, tokens), after a search with an encoder that reads codes: which cells it took for clues in the end, and
    # which of all it had read otherwise at first.
    clues: Tensor | None = None
    reread: Tensor | None = None
    symbols: Tensor | None = None  # what a stream's `read` made of the pictures
