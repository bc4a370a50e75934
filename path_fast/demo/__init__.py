"""A page to try the shipped models. It listens on loopback alone, and sends nothing out.

All state lies in the browser, so nothing on the server can expire, and each answer belongs to the request for it.
"""

from .server import Server

__all__ = ["Server"]
