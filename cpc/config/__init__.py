"""The settings of a run and their presets. Nothing here imports torch, so `--help` is quick."""
