"""Starting two processes on the loopback interface."""

import socket
import subprocess
import sys


def torchrun(*words):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = [*launcher, f"--master-port={port}", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, timeout=200, check=False)
