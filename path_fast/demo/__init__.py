"""A page to try the shipped models. It listens on loopback alone, and sends nothing out."""

import os

# Gradio reads this as it is imported.
os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"

from .page import serve

__all__ = ["serve"]
