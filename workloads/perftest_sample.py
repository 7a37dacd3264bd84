# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Print a seeded sample of perftest's command lines. Usage: perftest_sample.py SEED ROUNDS

Each round has every program once. A line holds only options that perftest documents for its
program, but perftest itself may still refuse their combination.
"""

import random
import sys

ITERATIONS = 50
CONNECTIONS = {"send": ["RC", "UC", "UD"], "write": ["RC", "UC"], "read": ["RC"], "atomic": ["RC"]}


def command(verb: str, measure: str, rng: random.Random) -> str:
    connection = rng.choice(CONNECTIONS[verb])
    words = [f"ib_{verb}_{measure} -n {ITERATIONS} -c {connection}"]

    def maybe(*options: str) -> None:
        if rng.random() < 0.4:
            words.append(rng.choice(options))

    if verb == "atomic":
        maybe("-A CMP_AND_SWAP")
    else:
        sizes = [1, 64, 512, 1000, 4096] + ([] if connection == "UD" else [4097, 65536, 300000])
        words.append(f"-s {rng.choice(sizes)}")
    if verb == "send":
        maybe("--use-srq")
    if verb != "write":
        maybe("-e")
    if verb in ("send", "write"):
        maybe("-I 0", "-I 64", "-I 220", "-I 256")
    else:
        maybe("-o 1", "-o 16")
    if connection != "UD":
        maybe("-m 256", "-m 1024", "-m 4096")
    if measure == "bw":
        maybe("-q 2", "-q 7")
        maybe("-b")
        maybe("-t 10", "-l 5 -Q 5")
    # rdma_cm has no UC.
    maybe(*(["-z"] if connection == "UC" else ["-z", "-R"]))
    maybe("--use_old_post_send", "--mr_per_qp", "--disable_pcie_relaxed")
    return " ".join(words)


def main() -> None:
    seed, rounds = map(int, sys.argv[1:])
    rng = random.Random(seed)
    for _ in range(rounds):
        for verb in CONNECTIONS:
            for measure in ("bw", "lat"):
                print(command(verb, measure, rng))


if __name__ == "__main__":
    main()
