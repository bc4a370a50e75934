"""Launchers of csrc/cpu. The libraries link neither libtorch nor Python, and are loaded by ctypes."""
