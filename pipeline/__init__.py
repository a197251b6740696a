"""The running system, which the commands and the Python API both call."""
