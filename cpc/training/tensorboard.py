"""--tensorboard: the rows of metrics.jsonl again, as TensorBoard's events."""

from importlib import import_module
from pathlib import Path
from typing import Any

from encoders.extras import require_extra

FOLDER = "tensorboard"


def require_tensorboard() -> None:
    """Refuse --tensorboard if its extra is not installed."""
    require_extra("tensorboard", "--tensorboard", "tensorboard")


class Board:
    """Writes a run's events."""

    def __init__(self, run: Path, first_step: int) -> None:
        # Events from `purge_step` on belong to an attempt that was cut short, and are hidden.
        writer = import_module("torch.utils.tensorboard").SummaryWriter
        self._writer = writer(run / FOLDER, purge_step=first_step + 1)

    def log(self, row: dict[str, Any]) -> None:
        """Write each number of a row as a scalar."""
        for name, value in row.items():
            by_step = name.endswith("_per_step")
            named = (
                zip((f"{name}/{k}" for k in row["predicted_steps"]), value, strict=True)
                if by_step
                else [(name, value)]
            )
            for tag, number in named:
                if isinstance(number, int | float) and tag != "step":
                    self._writer.add_scalar(tag, number, row["step"])
        self._writer.flush()

    def close(self) -> None:
        """Finish the file."""
        self._writer.close()
