"""How many processes or threads may work at once."""

import multiprocessing
import os

import joblib

MAX_WORKERS = 16


def worker_count() -> int:
    """Give this process's share of the CPUs that its affinity and its container allow."""
    if multiprocessing.current_process().daemon:  # It is one worker among others.
        return 1
    return min(max(1, joblib.cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))), MAX_WORKERS)
