"""Fused GPU operations, one a file, each in the order kernel, then launcher.

Nothing here knows the model: launchers take tensors and a tile, and `path_fast.engine` picks both.
"""
