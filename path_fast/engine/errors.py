"""What the engine raises and warns of."""


class SlowPathWarning(UserWarning):
    """Work is running on a slower path, because the fastest kernels could not take it."""


class BackendError(RuntimeError):
    """The backend that was asked for by name cannot run here."""


class KernelMismatchError(RuntimeError):
    """The kernels disagree with the reference on this machine."""
