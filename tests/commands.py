"""Every command of `path-fast`, to be run inside the test's own process."""

from path_fast.cli import COMMANDS, app_of

app = app_of(*COMMANDS)
