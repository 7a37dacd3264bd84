# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Read and write another agent's memory with NIXL's UCX backend, and compare it."""

import importlib
import os
import sys

from guests import GUEST, IS_SERVER, LENGTH, Buffer, collect, publish


def main() -> None:
    agent = importlib.import_module("nixl_cu12").nixl_agent(f"guest{GUEST}")
    buffer = Buffer(seed=1 if IS_SERVER else 0)
    agent.register_memory([(buffer.address, LENGTH, 0, "")], "DRAM")
    if IS_SERVER:
        publish("address", str(buffer.address).encode())
        publish("metadata", agent.get_agent_metadata())
        collect("written")
        buffer.check(2)
        return

    server = agent.add_remote_agent(collect("metadata"))
    local, remote = (
        agent.get_xfer_descs([(address, LENGTH, 0)], "DRAM")
        for address in (buffer.address, int(collect("address")))
    )

    def transfer(operation: str) -> None:
        request = agent.initialize_xfer(operation, local, remote, server)
        state = agent.transfer(request)
        while state == "PROC":
            state = agent.check_xfer_state(request)
        if state != "DONE":
            sys.exit(f"the {operation} ended as {state}")
        agent.release_xfer_handle(request)

    transfer("READ")
    buffer.check(1)
    buffer.fill(2)
    transfer("WRITE")
    publish("written")


if __name__ == "__main__":
    main()
    # The wheel's libnl-route crashes in its destructor, even on a machine with no RDMA device.
    os._exit(0)
