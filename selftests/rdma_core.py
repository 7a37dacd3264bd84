#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Run rdma-core's vendor-neutral tests, unmodified, and report them in KTAP.

The guests of a run divide the tests among them. On the extended profile each test that
rdma_core.required lists must pass, and with a kernel driver so must those in
rdma_core.kernel-required. Any other may skip, but not fail. In iWARP mode the only
list is rdma_core.iwarp-required, and those in rdma_core.iwarp-excluded do not run.
"""

import argparse
import contextlib
import enum
import faulthandler
import gc
import importlib
import ipaddress
import multiprocessing
import os
import re
import signal
import socket
import sys
import tempfile
import traceback
import unittest
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

HERE = Path(__file__).resolve().parent
IS_IWARP = os.environ.get("FERRULE_MODE") == "iwarp"
REQUIRED = HERE / ("rdma_core.iwarp-required" if IS_IWARP else "rdma_core.required")
KERNEL_REQUIRED = HERE / "rdma_core.kernel-required"
EXCLUDED = HERE / "rdma_core.iwarp-excluded"
# The Makefile unpacks and compiles the suite, which an emulated CPU would be slow to do.
SUITE = HERE / "rdma-core"

# The tests look for pages of 2 MiB, but map those of the default size, which may be another.
HUGE_PAGE_POOLS = (
    Path("/proc/sys/vm/nr_hugepages"),
    Path("/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages"),
)
# A test maps one for each of its two ends.
HUGE_PAGES = 2
CAN_RESERVE_HUGE_PAGES = os.access(HUGE_PAGE_POOLS[0], os.W_OK)
HUGE_PAGE_TEST = "test_parent_domain.ParentDomainTrafficTest.test_huge_page_traffic"

# These skip on an InfiniBand port: one is about RoCE, and the other needs an unused GID index.
ETHERNET_TESTS = {
    "test_addr.AHTest.test_create_ah_roce",
    "test_device.DeviceTest.test_query_gid_ex_bad_flow",
}
# This only turns a hang into a traceback.
TEST_TIMEOUT_SECONDS = 180


class Verdict(enum.IntEnum):
    """How a test ended, as kselftest's exit statuses."""

    PASS = 0
    FAIL = 1
    SKIP = 4


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    # What the test printed, and then its tracebacks or its reason to skip.
    output: str


def lab_env(name: str) -> str:
    value = os.environ.get(f"FERRULE_{name}")
    if value is None:
        sys.exit(f"# FERRULE_{name} is not set: run the selftests through ferrule-lab")
    return value


def listed(path: Path) -> set[str]:
    return {line for line in path.read_text().splitlines() if line and line[0] != "#"}


def required_names() -> set[str]:
    stack = (lab_env("PROFILE"), lab_env("DRIVER"), lab_env("PROVIDER"))
    if stack != ("extended", "ferrule", "ferrule"):
        return set()
    names = listed(REQUIRED)
    if not IS_IWARP and os.environ.get("FERRULE_KERNEL") != "none":
        names |= listed(KERNEL_REQUIRED)
    if lab_env("MODE") == "ib":
        names -= ETHERNET_TESTS
    return names - (set() if CAN_RESERVE_HUGE_PAGES else {HUGE_PAGE_TEST})


def gid_index() -> int:
    """Find the guest's IPv4 GID, which moves when an earlier program reloads the driver."""
    if lab_env("MODE") != "roce":
        return 0
    address = ipaddress.IPv6Address("::ffff:" + socket.gethostbyname(f"guest{lab_env('GUEST')}"))
    port = Path("/sys/class/infiniband", lab_env("DEV"), "ports/1")
    for entry in (port / "gids").iterdir():
        if (
            ipaddress.IPv6Address(entry.read_text().strip()) == address
            and (port / "gid_attrs/types" / entry.name).read_text() == "RoCE v2\n"
        ):
            return int(entry.name)
    sys.exit(f"# {port} has no GID {address}")


def flatten(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for member in suite:
        if isinstance(member, unittest.TestSuite):
            yield from flatten(member)
        else:
            yield member


def load(options: list[str]) -> dict[str, unittest.TestCase]:
    """Import the suite, with its own command line `options`, and name its tests."""
    sys.path[:0] = [str(SUITE), str(SUITE / "tests")]
    sys.argv[1:] = options
    importlib.import_module("args_parser").parser.parse_args()
    suite = unittest.TestLoader().loadTestsFromModule(importlib.import_module("tests"))
    # Loads the providers once, instead of in every test.
    importlib.import_module("pyverbs.device").get_device_list()
    return {test.id().removeprefix("tests."): test for test in flatten(suite)}


@contextlib.contextmanager
def huge_pages() -> Iterator[None]:
    pools = HUGE_PAGE_POOLS if CAN_RESERVE_HUGE_PAGES else ()
    before = {pool: int(pool.read_text()) for pool in pools}
    for pool, pages in before.items():
        pool.write_text(str(pages + HUGE_PAGES))
    # test_odp unmaps 2 MiB of each page, which the kernel refuses if the page is larger.
    for kibibytes in re.findall(r"Hugepagesize: *(\d+) kB", Path("/proc/meminfo").read_text()):
        vars(sys.modules["tests.test_odp"])["HUGE_PAGE_SIZE"] = int(kibibytes) << 10
    try:
        yield
    finally:
        for pool, pages in before.items():
            pool.write_text(str(pages))


def run_here(test: unittest.TestCase) -> Verdict:
    result = unittest.TestResult()
    unittest.TestSuite([test]).run(result)
    for _, text in result.errors + result.failures + result.skipped:
        print(text)
    if not result.wasSuccessful():
        return Verdict.FAIL
    return Verdict.SKIP if result.skipped else Verdict.PASS


def run_in_child(test: unittest.TestCase, log: int) -> NoReturn:
    """Run `test` in this new process, and exit with its verdict."""
    verdict = Verdict.FAIL
    try:
        os.setpgid(0, 0)
        os.dup2(log, sys.stdout.fileno())
        os.dup2(log, sys.stderr.fileno())
        faulthandler.enable()
        faulthandler.register(signal.SIGALRM, chain=True)
        signal.alarm(TEST_TIMEOUT_SECONDS)
        verdict = run_here(test)
    except BaseException:
        traceback.print_exc()
    finally:
        # The interpreter's own exit would run the cycle collector.
        os._exit(verdict)


def run_isolated(test: unittest.TestCase) -> Outcome:
    """Run `test` in a process group of its own, so that it cannot affect the next test."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        child = os.fork()
        if not child:
            run_in_child(test, log.fileno())
        # Until the child is reaped, no other group can get its number.
        os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        log.seek(0)
        output = log.read().strip()
    if status in Verdict:
        return Outcome(Verdict(status), output)
    ending = signal.strsignal(-status) if status < 0 else f"status {status}"
    return Outcome(Verdict.FAIL, f"{output}\nThe test's process ended with: {ending}")


def evaluate(test: unittest.TestCase | None, *, required: bool) -> Outcome:
    if test is None:
        return Outcome(Verdict.FAIL, f"{REQUIRED.name} lists this test, but the suite lacks it")
    outcome = run_isolated(test)
    if required and outcome.verdict is Verdict.SKIP:
        return Outcome(Verdict.FAIL, f"This test must pass, but it skipped: {outcome.output}")
    return outcome


def report(number: int, name: str, outcome: Outcome) -> None:
    lines = outcome.output.splitlines()
    match outcome.verdict:
        case Verdict.PASS:
            print(f"ok {number} {name}")
        case Verdict.SKIP:
            # The matrix accepts a skip only with these words.
            print(f"ok {number} {name} # SKIP not required:", *lines[-1:])
        case Verdict.FAIL:
            for line in lines:
                print("#", line)
            print(f"not ok {number} {name}")


def main() -> Verdict:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-l", "--list", action="store_true", help="name the tests, and run none")
    parser.add_argument("parts", nargs="*", metavar="PART", help="only tests with PART in the name")
    arguments = parser.parse_args()

    # Debian's pyverbs crashes, on any device, when the cycle collector closes its objects.
    gc.disable()
    # One test passes itself to its children, which works only if they are forked. From Python
    # 3.14 on, that is not the default.
    multiprocessing.set_start_method("fork")
    required = required_names()
    tests = load(["--dev", lab_env("DEV"), "--gid", str(gid_index())])
    excluded = listed(EXCLUDED) if IS_IWARP else set()
    if invalid := excluded - (tests.keys() - required):
        sys.exit(f"# {EXCLUDED.name} lists what is required or is no test: {sorted(invalid)}")
    names = sorted((tests.keys() | required) - excluded)
    for part in arguments.parts:
        if not any(part in name for name in names):
            parser.error(f"no test has {part!r} in its name")
    names = [name for name in names if any(part in name for part in arguments.parts or [""])]
    if arguments.list:
        print(*names, sep="\n")
        return Verdict.PASS

    names = names[int(lab_env("GUEST")) - 1 :: int(lab_env("GUESTS"))]
    print(f"TAP version 13\n1..{len(names)}")
    totals = dict.fromkeys(Verdict, 0)
    with huge_pages():
        for number, name in enumerate(names, start=1):
            outcome = evaluate(tests.get(name), required=name in required)
            if required and name not in required and outcome.verdict is Verdict.PASS:
                print(f"# {name} passes: add it to {REQUIRED.name}")
            report(number, name, outcome)
            totals[outcome.verdict] += 1
    print("# Totals:", *(f"{verdict.name.lower()}:{count}" for verdict, count in totals.items()))
    return Verdict.FAIL if totals[Verdict.FAIL] else Verdict.PASS


if __name__ == "__main__":
    # A child must neither inherit lines that wait in a buffer, nor lose its own.
    sys.stdout = open(sys.stdout.fileno(), "w", buffering=1, closefd=False)  # noqa: SIM115
    sys.exit(main())
