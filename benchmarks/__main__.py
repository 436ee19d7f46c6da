"""Runs the benchmarks, and prints tables of medians. Nothing else should be running."""

import argparse
from itertools import chain

from benchmarks import core, files, victims

GROUPS = {"core": core.NAMES, "files": files.NAMES, "victims": ("victims",)}


def main() -> None:
    choices = "; ".join(f"{group} ({', '.join(names)})" for group, names in GROUPS.items())
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", default=GROUPS, help=f"all, or any of: {choices}")
    parser.add_argument("--runs", type=int, default=3, help="of each (default: 3)")
    args = parser.parse_args()
    names = {name for asked in args.names for name in GROUPS.get(asked, [asked])}
    if unknown := names.difference(*GROUPS.values()):
        parser.error(f"no such benchmark: {min(unknown)}")
    if args.runs < 1:
        parser.error("--runs must be 1 or more")
    for line in chain(
        core.measure(args.runs, names), files.measure(args.runs, names), victims.measure() if "victims" in names else ()
    ):
        print(line, flush=True)


main()
