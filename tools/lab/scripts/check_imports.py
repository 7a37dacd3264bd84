# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Fails if the modules of a Rust crate, or the files of a C library, import each other in a cycle.

Usage: check_imports.py FOLDER...

A Rust module may import its parent and its children. Among siblings, an import by a module or by
any of its descendants counts, and a re-exported name stands for the module that defines it.
So an import from a lower layer to a higher one makes a cycle too.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Module = tuple[str, ...]


def expand(tree: str) -> list[Module]:
    """Returns the paths in a `use` tree such as `a::{b, c::{d, e}}`."""
    tree = re.sub(r"\s+as\s+\w+|\s", "", tree)
    while group := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        paths = ",".join(group[1] + item for item in group[2].split(",") if item)
        tree = tree[: group.start()] + paths + tree[group.end() :]
    return [tuple(path.split("::")) for path in tree.split(",")]


def rust_imports(folder: Path) -> Iterator[tuple[Module, Module]]:
    """Yields each module of a crate together with each module that it imports."""
    paths: dict[Module, list[Module]] = {}
    for file in folder.rglob("*.rs"):
        parts = file.relative_to(folder).with_suffix("").parts
        code = re.sub(r"//.*", "", file.read_text().split("#[cfg(test)]\nmod tests {")[0])
        trees = re.findall(r"\buse ([^;]+);", code)
        trees += re.findall(r"\b(?:crate|super)(?:::\w+)+", code)
        module = parts[:-1] if parts[-1] in ("lib", "main", "mod") else parts
        paths[module] = [path for tree in trees for path in expand(tree)]

    def resolve(module: Module, path: Module, seen: tuple[Module, ...] = ()) -> Module | None:
        if path[0] not in ("crate", "super", "self") and (*module, path[0]) not in paths:
            return None
        for name in path:
            if name in ("crate", "super"):
                module = module[:-1] if name == "super" else ()
            elif (*module, name) in paths:
                module = (*module, name)
            elif name != "self":
                seen = (*seen, path)
                sources = (p for p in paths.get(module, []) if p[-1] == name and p not in seen)
                return next(filter(None, (resolve(module, p, seen) for p in sources)), module)
        return module

    for module, used in paths.items():
        yield from ((module, target) for path in used if (target := resolve(module, path)))


def c_imports(folder: Path) -> Iterator[tuple[Module, Module]]:
    """Yields each pair of a source file and its header together with each pair that it includes."""
    for file in folder.glob("*.[ch]"):
        for name in re.findall(r'#include "(\w+)\.h"', file.read_text()):
            yield (file.stem,), (name,)


def has_cycle(folder: Path) -> bool:
    """Prints a cycle, if the folder has one."""
    siblings: dict[str, set[str]] = defaultdict(set)
    for source, target in [*rust_imports(folder), *c_imports(folder)]:
        pairs = enumerate(zip(source, target, strict=False), 1)
        if depth := next((n for n, (a, b) in pairs if a != b), None):
            siblings["::".join(target[:depth])].add("::".join(source[:depth]))
    try:
        TopologicalSorter(siblings).prepare()
    except CycleError as error:
        print(f"{folder}: import cycle: {' -> '.join(error.args[1])}", file=sys.stderr)
        return True
    return False


if __name__ == "__main__":
    sys.exit(sum(has_cycle(Path(folder)) for folder in sys.argv[1:]) > 0)
