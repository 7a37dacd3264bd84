# SPDX-License-Identifier: GPL-2.0 OR MIT
"""What the workloads' Python programs share. Each runs in both guests, and guest 1 serves."""

import ctypes
import os
import random
import sys
import time
from pathlib import Path

GUEST = int(os.environ["FERRULE_GUEST"])
IS_SERVER = GUEST == 1
# Under ferrule-run, both ends are processes with one address.
ADDRESS = os.environ.get("WORKLOAD_ADDRESS", f"192.0.2.{GUEST}")
LENGTH = 8 << 20


def publish(name: str, value: bytes = b"") -> None:
    """Give the other guest a value, through the folder that they share."""
    draft = Path(f"{name}.new")
    draft.write_bytes(value)
    draft.rename(name)


def collect(name: str) -> bytes:
    """Wait for a value from the other guest."""
    while not Path(name).exists():
        if Path("failed").exists():
            sys.exit("the other guest has failed")
        time.sleep(0.1)
    return Path(name).read_bytes()


def pattern(seed: int, length: int = LENGTH) -> bytes:
    return random.Random(seed).randbytes(length)


class Buffer:
    """Memory at a fixed address, which starts with the pattern for `seed`."""

    def __init__(self, seed: int) -> None:
        self.memory = ctypes.create_string_buffer(LENGTH)
        self.address = ctypes.addressof(self.memory)
        self.fill(seed)

    def fill(self, seed: int) -> None:
        self.memory.raw = pattern(seed)

    def check(self, seed: int) -> None:
        if self.memory.raw != pattern(seed):
            sys.exit(f"the buffer does not hold pattern {seed}")
