"""What the models that read symbols share."""

from ..tasks import SymbolTask, Task


def symbols_of(task: Task, takes_ids: bool = False) -> SymbolTask:
    if not isinstance(task, SymbolTask):
        raise ValueError(f"this model reads symbols, and the task {task.kind!r} has none")
    if task.puzzle_ids and not takes_ids:
        raise ValueError("this task's puzzles have identifiers, which take a TRM with a prefix_len and no critic")
    return task
