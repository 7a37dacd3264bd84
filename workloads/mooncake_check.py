# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Move data with Mooncake's transfer engine or its store, and compare it."""

import importlib
import itertools
import os
import sys
from pathlib import Path
from typing import Any

from guests import ADDRESS, IS_SERVER, LENGTH, Buffer, collect, pattern, publish

DEVICE = os.environ["FERRULE_DEVS"].replace(" ", ",")
# The two ends exchange their metadata directly, with no server for it.
METADATA = "P2PHANDSHAKE"


def succeed(status: int) -> None:
    if status != 0:
        raise RuntimeError(f"Mooncake returned {status}")


def start_engine() -> tuple[Any, Buffer]:
    own = importlib.import_module("mooncake.engine").TransferEngine()
    succeed(own.initialize(ADDRESS, METADATA, "rdma", DEVICE))
    buffer = Buffer(seed=1 if IS_SERVER else 0)
    succeed(own.register_memory(buffer.address, LENGTH))
    if IS_SERVER:
        publish("engine", f"{ADDRESS}:{own.get_rpc_port()} {buffer.address}".encode())
    return own, buffer


def engine() -> None:
    own, buffer = start_engine()
    if IS_SERVER:
        collect("written")
        buffer.check(2)
        return
    segment, address = collect("engine").decode().split()
    succeed(own.transfer_sync_read(segment, buffer.address, int(address), LENGTH))
    buffer.check(1)
    buffer.fill(2)
    succeed(own.transfer_sync_write(segment, buffer.address, int(address), LENGTH))
    publish("written")


def failover() -> None:
    """Write new data and read it back, pass after pass, as failover.sh expects of a load."""
    own, buffer = start_engine()
    if IS_SERVER:
        buffer.check(int(collect("written")))
        return
    segment, address = collect("engine").decode().split()
    for seed in itertools.count(2):
        buffer.fill(seed)
        succeed(own.transfer_sync_write(segment, buffer.address, int(address), LENGTH))
        buffer.memory.raw = bytes(LENGTH)
        succeed(own.transfer_sync_read(segment, buffer.address, int(address), LENGTH))
        buffer.check(seed)
        with Path("/tmp/passes").open("a") as passes:
            print(file=passes)
        if Path("/tmp/stop").exists():
            publish("written", str(seed).encode())
            return


def store() -> None:
    own = importlib.import_module("mooncake.store").MooncakeDistributedStore()
    # Only guest 1 gives the store memory, so every value of guest 2's crosses the network.
    segment = 4 * LENGTH if IS_SERVER else 0
    succeed(own.setup(ADDRESS, METADATA, segment, 2 * LENGTH, "rdma", DEVICE, "192.0.2.1:50051"))
    if IS_SERVER:
        publish("mounted")
        collect("compared")
    else:
        collect("mounted")
        values = {f"key{seed}": pattern(seed, LENGTH // 16) for seed in range(16)}
        for key, value in values.items():
            succeed(own.put(key, value))
        if wrong := [key for key, value in values.items() if own.get(key) != value]:
            sys.exit(f"these values differ: {wrong}")
        publish("compared")
    succeed(own.close())


if __name__ == "__main__":
    {"engine": engine, "failover": failover, "store": store}[sys.argv[1]]()
