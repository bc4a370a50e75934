"""From a model's name to its files: a path, a shipped model, or OWNER/NAME[/PATH][@REVISION] on the hub."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path

from ._shipped import ASSETS, DEFAULT, names

_ON_THE_HUB = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(?:/(?P<inside>[^@]+))?(?:@(?P<revision>.+))?", re.ASCII)
_CHECKPOINT_SUFFIXES = (".safetensors", ".pt", ".pth", ".ckpt", ".bin")
_MODEL_FILES = ("*.json", "*.safetensors", "*README.md")  # so neither code nor a pickle comes unasked


def located(
    model: str | os.PathLike[str] | None, revision: str | None = None, files: Sequence[str] = _MODEL_FILES
) -> Path:
    """What is on this machine comes first. A name that begins with a folder of it is never sent to the hub."""
    path = ASSETS / DEFAULT if model is None else Path(model)
    named = _ON_THE_HUB.fullmatch(path.as_posix())
    if named and not Path(path.parts[0]).exists() and not named["repository"].endswith(_CHECKPOINT_SUFFIXES):
        if revision and named["revision"] not in (None, revision):
            raise ValueError(f"{model} names one revision, and the argument another: {revision}")
        return _from_the_hub(named["repository"], named["inside"] or "", revision or named["revision"], files)
    if revision is not None:
        raise ValueError(f"a revision is for a name on the hub, and {path} is read from this machine")
    return ASSETS / path if str(path) in names() and not path.exists() else path


def downloaded(repository: str, patterns: Sequence[str], revision: str | None = None, token: str | None = None) -> Path:
    from huggingface_hub import snapshot_download  # importing it takes a third of a second

    return Path(snapshot_download(repository, revision=revision, token=token, allow_patterns=[*patterns]))


def _from_the_hub(repository: str, inside: str, revision: str | None, files: Sequence[str]) -> Path:
    from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError

    name, patterns = Path(repository, inside).as_posix(), [*files]
    if ".." in Path(inside).parts:
        raise ValueError(f"{name} leads out of its repository")
    if inside:  # a folder, or a checkpoint with upstream's settings beside it
        exact, beside = glob.escape(inside), glob.escape(Path(inside).with_name("all_config.yaml").as_posix())
        patterns = [exact, beside, *(f"{exact}/{pattern}" for pattern in files)]
    try:
        found = downloaded(repository, patterns, revision) / inside
    except (HfHubHTTPError, HFValidationError, LocalEntryNotFoundError) as error:
        cause = " ".join(str(error).split()[:40])
        raise FileNotFoundError(
            f"{name}: there is no such folder or file, and the hub does not give it: {cause}"
        ) from None
    if not found.exists():
        raise FileNotFoundError(f"{name} on the hub holds no saved model. Name a checkpoint as {repository}/FILE")
    return found
