"""A training run's losses.csv, which a resumed run continues."""

from pathlib import Path

import numpy as np

LOSS_FILE, HEADER, MAX_POINT_COUNT = "losses.csv", "step,loss", 2000


def append_loss(run_directory: Path, step: int, loss: float) -> None:
    with (run_directory / LOSS_FILE).open("a", encoding="utf-8") as file:
        file.write(f"{HEADER}\n" * (not file.tell()) + f"{step},{loss:.6g}\n")


def read_losses(run_directory: Path, last_step: int) -> list[list[float]]:
    """Return [step, loss] pairs, averaged down to `MAX_POINT_COUNT`. A step that was repeated has its last loss."""
    path = run_directory / LOSS_FILE
    if not path.exists():  # an earlier release trained this run, or it has no steps
        return []
    lines = (line.split(",") for line in path.read_text("utf-8").splitlines()[1:])
    losses = {int(step): float(loss) for step, loss in lines}
    points = np.array(sorted(item for item in losses.items() if item[0] <= last_step and np.isfinite(item[1])))
    groups = np.array_split(points, min(len(points), MAX_POINT_COUNT)) if len(points) else []
    return [group.mean(0).tolist() for group in groups]
