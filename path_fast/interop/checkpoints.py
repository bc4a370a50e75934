"""One way in for every checkpoint, and one way back out."""

import io
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
import yaml
from safetensors import SafetensorError, safe_open

from .. import reference
from .._files import check_target, latest, writing
from .._names import located
from ..reference.weights import CheckpointError, reading
from . import trm_exports, trm_files
from .stored import CONFIG_NAME, File, config_beside, find_weights, read_contents
from .trm import FILE_NAME, FORMAT, TRM

if TYPE_CHECKING:
    from ..sampling import PaThPipeline

FORMATS = (*trm_files.FAMILIES, "path")
_HOW_IT_RUNS = ("backend", "graphs", "attention", "fp8", "precision")


def load_checkpoint(
    file: File, *, ema: bool | None = None, quiet: bool = False, revision: str | None = None, **settings: Any
) -> Any:
    """Read a checkpoint to the CPU, in fp32 and in eval mode. No pickled code is run.

    A file of official TRM, HRM, nano-trm or EqR gives a `TRM`, and one of the PaTh authors' a `PaThPipeline`. What
    `TRM.save`, `save_pretrained` and `path-fast train` wrote is read too. `file` may also be the name of a shipped
    model, or OWNER/NAME[/PATH] on the Hugging Face hub, at a `revision`.

    - `ema`: None takes the EMA weights if there are any, True insists on them, and False on the others.
    - `quiet`: no line on standard error about what was taken.
    - `settings`: arguments of `TRM` or `Steering`. They supply what the file cannot tell, and replace what it does.
      `ignore` lists keys of a fork's config that are unknown here, and that you know to change no result.
    """
    path = latest(located(file, revision))
    if not path.exists():
        raise FileNotFoundError(f"{path}: there is no such file")
    path = run if (run := latest(path / "model")).is_dir() else path  # a run of `path-fast train`
    if path.is_dir() and not is_pipeline(path) and not (path / FILE_NAME).is_file():
        raise CheckpointError(f"{path}: this folder is not a saved model; name a checkpoint inside it")
    if path.is_dir() or _is_ours(path):
        if ema is not None:
            raise CheckpointError(f"{path}: it holds one set of weights, so there is no EMA to choose or to leave")
        return _saved_pipeline(path, settings) if is_pipeline(path) else TRM.load(path, **settings).eval()
    with reading(path):
        model, remarks = _foreign(path, ema, settings)
    if not quiet:
        print(f"{path}: {'; '.join(remarks)}", file=sys.stderr)
    return model


def is_pipeline(path: Path) -> bool:
    return (path / "model_index.json").is_file()


def _is_ours(path: Path) -> bool:
    try:
        with safe_open(path, "pt") as stored:
            return (stored.metadata() or {}).get("format") == FORMAT
    except SafetensorError:
        return False


def _saved_pipeline(path: Path, settings: dict[str, Any]) -> "PaThPipeline":
    from ..sampling import PaThPipeline

    if others := settings.keys() - _HOW_IT_RUNS:
        raise CheckpointError(f"{path}: a saved pipeline has its own settings, and takes no {min(others)}")
    return PaThPipeline.from_pretrained(path, dtype=torch.float32).run_on(**settings)


def _foreign(path: Path, ema: bool | None, settings: dict[str, Any]) -> tuple[Any, list[str]]:
    contents = read_contents(path)
    stored = find_weights(contents)
    if not any(name.startswith("thinker.inner.") for name in stored.weights):
        trm, remarks = trm_files.read(path, contents, stored, ema, settings)
        return trm.eval(), remarks
    from . import path_files  # and with it diffusers, which takes seconds

    how = {name: settings.pop(name) for name in _HOW_IT_RUNS if name in settings}
    pipe, remarks = path_files.read(stored, ema, settings)
    return pipe.run_on(**how), remarks


def export_checkpoint(model: "reference.TRM | PaThPipeline", file: File, to: str, *, overwrite: bool = False) -> None:
    """Write the weights as another project does: "trm", "hrm", "nano-trm" or "eqr", or "path" for a pipeline.

    For "trm" and "hrm" the settings go into an all_config.yaml beside the file. One that is there already
    is kept, and must describe this model.
    """
    if to not in FORMATS:
        raise ValueError(f"the format must be one of {', '.join(FORMATS)}; got {to!r}")
    if not (hasattr(model, "steering") if to == "path" else isinstance(model, reference.TRM)):
        raise CheckpointError(f"a {type(model).__name__} cannot be exported as {to!r}")
    check_target(path := Path(file), overwrite)
    if isinstance(model, reference.TRM):
        contents, config = trm_exports.contents_of(model, to)
    else:
        from . import path_files

        contents, config = path_files.contents_of(model), None
    beside = path.with_name(CONFIG_NAME)
    if config and beside.exists():
        with reading(path):
            trm_exports.check_agreement(config, config_beside(path), model, to)
    torch.save(contents, pickled := io.BytesIO())  # to a file, it reports a full disk as an "unexpected pos"
    with writing(path, overwrite) as staged:
        staged.write_bytes(pickled.getbuffer())
        if config and not beside.exists():
            staged.with_name(CONFIG_NAME).write_text(yaml.safe_dump(config))
