"""The learning rate over a run."""

from cpc.config.training import ScheduleConfig


def learning_rate(schedule: ScheduleConfig, step: int) -> float:
    """Give the rate of update `step`, counted from 0."""
    warmup = schedule.warmup * schedule.steps
    rising = (step + 1) / max(warmup, 1)
    falling = (schedule.steps - step) / max(schedule.steps - warmup, 1) if schedule.decay == "linear" else 1
    return schedule.learning_rate * max(0, min(1, rising, falling))
