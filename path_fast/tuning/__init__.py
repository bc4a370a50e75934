"""`path-fast tune`: check every kernel on this machine, time the candidates, and keep the winners."""

from .session import Session, Subject

__all__ = ["Session", "Subject"]
