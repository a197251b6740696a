"""The long-running commands: `run`, `serve` and their threads and workers."""
