"""Runs that take a second or so."""

import torch

from path_fast._world import World
from path_fast.store.record import Record
from path_fast.tasks import Data
from path_fast.training import launch
from path_fast.training.checkpoint import Checkpoint
from path_fast.training.fitting import fitted
from path_fast.training.loop import Run
from path_fast.training.recipe import load_recipe

CPU, SYNTHETIC = torch.device("cpu"), Data(synthetic=True)
TINY = ('task.puzzles="generated"', "task.box=[2,2]", "task.clues=8", "model.painter_widths=[32,32]")


def tiny(name="sudoku-extreme", *overrides):
    table = load_recipe(name).table()
    small = TINY[:3] * ("box" in table["task"]) + TINY[3:] * ("painter_widths" in table["model"])
    return load_recipe(name, [*small, *overrides], smoke=True)


def train(recipe, out, **options):
    return launch.train(recipe, out, SYNTHETIC, CPU, **options)


def start(recipe, device=CPU, **options):
    recipe, material = fitted(recipe, SYNTHETIC, device, (), print)
    return Run(recipe, Record(recipe=recipe.table()), SYNTHETIC, material, World(device), **options)


def tensors(folder):
    stored = Checkpoint.load(folder)
    return stored.network | stored.step
