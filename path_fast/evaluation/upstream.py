"""Any TRM on a data set folder, by the metrics that TRM's and HRM's own evaluation reports."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from .._world import World
from ..interop import TRM
from ..tasks.protocol import Split
from ..tasks.symbols.arc.ballot import Ballot
from ..tasks.symbols.dataset import Metadata, read_split, require_labels, scores
from .scoring import with_votes
from .statistics import reported


@torch.no_grad()
def score(
    model: TRM,
    folder: Path,
    split: Split,
    limit: int | None,
    batch: int,
    n_sup: int | None,
    world: World | None = None,
    out: Path | None = None,
) -> dict[str, Any]:
    """As upstream does, it runs every supervision step, and leaves out an example none of whose labels count."""
    subsets, device = read_split(folder, split), model.embed_tokens.device
    _require_fit(model, subsets[0].metadata)
    require_labels(subsets)
    metadata, by_set = subsets[0].metadata, defaultdict[str, list[dict[str, Tensor]]](list)
    ballot = Ballot.for_folder(folder, metadata.num_puzzle_identifiers) if metadata.is_arc else None
    if out and ballot is None:
        raise ValueError(f"--out saves answers to ARC-AGI, and {folder} holds other puzzles")
    size = sum(len(subset.inputs) for subset in subsets)
    world, total = world or World(device), min(size, limit or size)

    def parts(left: int) -> Iterator[tuple[int, slice]]:
        for number, subset in enumerate(subsets):
            left -= (count := min(left, len(subset.inputs)))
            yield from ((number, slice(start, min(count, start + batch))) for start in range(0, count, batch))

    def answered(part: tuple[int, slice]) -> tuple[Any, ...]:
        ids, inputs, labels = subsets[part[0]].read(part[1])
        made = model(inputs.to(device), n_sup=n_sup, puzzle_ids=ids.to(device))
        return subsets[part[0]].name, ids, inputs, labels, made.logits.argmax(2).cpu(), made.q_halt.cpu()

    with tqdm(total=total, unit="example", leave=False, disable=not world.leads or None) as bar:
        for subset, ids, inputs, labels, answers, q_halt in world.shared(lambda own: map(answered, own), parts(total)):
            exact, share = scores(labels, answers).values()
            found = {"exact_accuracy": exact, "accuracy": share, "q_halt_accuracy": (q_halt >= 0) == exact}
            by_set[Path(subset).name].append({name: each[~share.isnan()] for name, each in found.items()})
            if ballot:
                ballot.add(ids, inputs, labels, answers, q_halt)
            bar.update(len(ids))
    result = {"split": f"{folder.resolve().name} ({split})", "split_size": size}
    result |= reported(_joined([part for parts in by_set.values() for part in parts]))
    if ballot:
        result = with_votes(result, ballot, out if world.leads else None)
    groups = {"set": {name: reported(_joined(parts)) for name, parts in by_set.items()}} if len(by_set) > 1 else {}
    return result | {"groups": groups, "profiles": {}, "steps": n_sup or model.thinker.n_sup}


def _joined(parts: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def _require_fit(model: TRM, data: Metadata) -> None:
    """Identifiers are numbered anew by each build of a data set, so another count means other puzzles."""
    ours = {"vocab_size": model.vocab_size, "seq_len": model.seq_len or data.seq_len}
    ours |= {} if model.puzzle_emb is None else {"num_puzzle_identifiers": len(model.puzzle_emb)}
    for name, value in ours.items():
        if getattr(data, name) != value:
            raise ValueError(f"the data set has {name} {getattr(data, name)}, and the model was trained with {value}")
