"""Real torchrun jobs on the loopback interface."""

import os
import socket
import subprocess
import sys

import pytest
from helpers import ROOT


def free_port():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return free.getsockname()[1]


def launch(*arguments, port=None, environment=()):
    command = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
    own = {
        "PYTHONPATH": os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")]),
        "OMP_NUM_THREADS": "1",
    }
    return subprocess.Popen(
        [*command, f"--master-port={port or free_port()}", *map(str, arguments)],
        cwd=ROOT,
        env=os.environ
        | own
        | {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
        | dict(environment),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(*jobs):
    """The standard output and error of each."""
    try:
        printed = [job.communicate(timeout=240) for job in jobs]
    finally:
        for job in jobs:
            job.terminate()
    if any(job.returncode for job in jobs):  # An assertion would abridge the cause.
        pytest.fail("\n".join(err[-8000:] for _, err in printed), pytrace=False)
    return printed
