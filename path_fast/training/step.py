"""One update of a stage: data, forward, backward, halting, refill, optimisers and average, in one CUDA graph."""

import bisect
import fnmatch
import functools
import zlib
from collections.abc import Callable

import torch
from torch import Tensor, nn

from .._world import World
from ..engine.backends.gpu.graphs import capture, capture_stream
from ..engine.devices import seed_device
from ..engine.ranges import span
from .episodes import Episodes
from .objectives import Setup
from .optimizers import Average, Optimizer, flatten
from .recipe import RecipeError, Stage

Work = Callable[[], None]

_side_stream = functools.cache(torch.cuda.Stream)  # cuBLAS keeps a workspace for each stream that it has met


def cuda_graph(work: Work) -> Work:
    """Do the work once, which compiles and loads its kernels, and give a function that does it again."""
    # Autograd ties a weight to the stream of its first use, and a capture cannot wait for the default stream.
    main = torch.cuda.current_stream()
    side = _side_stream(main.device)
    side.wait_stream(main)
    with torch.cuda.stream(side):
        work()
    main.wait_stream(side)
    return capture(work, capture_stream(main.device)).replay


class Step(nn.Module):
    """Its state dict and the network's are all that the next update depends on: each update reseeds its own dice."""

    def __init__(self, name: str, stage: Stage, setup: Setup, world: World, seed: int, graphs: bool = True) -> None:
        super().__init__()
        self.name, self.stage, self.setup, self.world, self.seed = name, stage, setup, world, seed
        self.record = cuda_graph if graphs and world.device.type == "cuda" else None
        groups = _claim(stage, setup.network)
        self.weights = [weight for group in groups.values() for weight in group]
        self.optimizers = nn.ModuleList(Optimizer(stage.optimizers[key], group) for key, group in groups.items())
        self._names = list(groups)
        self._sizes = [sum(weight.numel() for weight in group) for group in groups.values()]
        self.average = Average(self.weights, stage.ema)
        self._reseed("start")
        self.trainer = stage.objective.start(setup)
        self._progress = torch.zeros((), device=world.device)
        self._sums: dict[str, Tensor] = {}
        self._summed = 0
        self._recorded: dict[int, Work] = {}

    def forward(self, number: int, progress: float) -> None:
        phase = bisect.bisect(self.stage.objective.phase_starts, progress) - 1
        self._reseed(number)
        self._progress.fill_(progress)
        self._summed += 1
        if self.record is None:
            self._update(phase)
        elif phase in self._recorded:
            self._recorded[phase]()
        else:
            self.close()  # phases never come back, and a graph holds a step's worth of memory
            self._recorded[phase] = self.record(lambda: self._update(phase))

    def close(self) -> None:
        """Drop the graph. While one with an all-reduce lives, `destroy_process_group` waits for ever."""
        self._recorded.clear()

    def read_metrics(self) -> dict[str, float]:
        """Means since the last reading. This, and nothing in `forward`, waits for the device."""
        if not self._summed:
            return {}
        means = self.world.average(torch.stack(list(self._sums.values()))) / self._summed
        torch._foreach_zero_(list(self._sums.values()))
        self._summed = 0
        return dict(zip(self._sums, means.tolist(), strict=True))

    def finish(self) -> None:
        self.close()
        self.average.adopt()
        self._reseed("finish")
        with torch.no_grad():
            self.trainer.finish()

    def whole_state(self) -> dict[str, Tensor]:
        """As one process would hold it, so that a world of another size can take it up."""
        split = self._split_between_processes()
        return {key: self.world.gather(part, 1) if key in split else part for key, part in self.state_dict().items()}

    def load_whole_state(self, state: dict[str, Tensor]) -> None:
        split = self._split_between_processes()
        self.load_state_dict({key: self.world.share_of(t, 1) if key in split else t for key, t in state.items()})

    def _split_between_processes(self) -> set[str]:
        banks = ((prefix, module) for prefix, module in self.named_modules() if isinstance(module, Episodes))
        return {key for prefix, module in banks for key, rows in module.named_buffers(prefix) if rows.ndim > 1}

    def _update(self, phase: int) -> None:
        parts, dtype = self.stage.accumulate, self.setup.dtype
        gradient = torch.zeros_like(self.average.mean)
        for _ in range(parts):
            autocast = torch.autocast(gradient.device.type, dtype, dtype != torch.float32, False)
            with span("forward"), autocast, self.setup.layers():
                metrics = self.trainer(self._progress, phase)
            with span("backward"):
                part = flatten(torch.autograd.grad(metrics["loss"], self.weights, materialize_grads=True))
            gradient.add_(part, alpha=1 / parts)
            self._add({name: value.detach().float().mean() / parts for name, value in metrics.items()})
        with span("optimizers"):
            shares = self.world.average(gradient).split(self._sizes)
            for name, optimizer, share in zip(self._names, self.optimizers, shares, strict=True):
                self._add({f"lr_{name}": optimizer(share, self._progress)})
            if tying := getattr(self.setup.network, "tying", None):
                tying(self._progress)
            self.average()
        self._add({"gradient_norm": gradient.norm()})

    def _add(self, metrics: dict[str, Tensor]) -> None:
        for name, value in metrics.items():
            if name not in self._sums:
                self._sums[name] = torch.zeros_like(value)
            self._sums[name].add_(value)

    def _reseed(self, when: object) -> None:
        """A graph reads the generator's seed at each replay."""
        seed_device(self.world.device, zlib.crc32(f"{self.seed} {self.name} {when}".encode()))


def _claim(stage: Stage, network: nn.Module) -> dict[str, list[Tensor]]:
    """Each optimiser's weights. All others are frozen, so no backward pass reaches them."""
    free, groups = dict(network.requires_grad_(False).named_parameters()), dict[str, list[Tensor]]()
    for key, optimizer in stage.optimizers.items():
        groups[key] = []
        for pattern in optimizer.parameters:
            if not (found := fnmatch.filter(free, pattern)):
                if getattr(network, pattern.split(".")[0], True) is None:
                    continue  # a part that this model's settings leave out, such as a critic
                parts = ", ".join(name for name, _ in network.named_children())
                raise RecipeError(f"optimizers.{key}: {pattern!r} names no free parameter; the model has {parts}")
            if optimizer.rule == "muon" and (vectors := [name for name in found if free[name].ndim < 2]):
                raise RecipeError(f"optimizers.{key}: Muon takes matrices, and {vectors[0]} is not one")
            groups[key] += [free.pop(name).requires_grad_() for name in found]
    if not any(groups.values()):
        raise RecipeError("the optimizers name only parts that the model leaves out")
    return {key: group for key, group in groups.items() if group}
