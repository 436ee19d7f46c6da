"""Runs the benchmarks, and prints tables of medians. Nothing else should be running."""

import argparse
from itertools import chain
from pathlib import Path

from benchmarks import agent, core, files, live, messy, pages, simulation, victims

GROUPS = {
    "core": core.NAMES,
    "messy": messy.NAMES,
    "files": files.NAMES,
    "victims": ("victims",),
    "pages": ("pages",),
    "simulation": simulation.NAMES,
    "agent": agent.NAMES,
    "live": live.NAMES,
    "messy-live": live.MESSY_NAMES,
}


def main() -> None:
    choices = "; ".join(f"{group} ({', '.join(names)})" for group, names in GROUPS.items())
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", default=GROUPS, help=f"all, or any of: {choices}")
    parser.add_argument("--runs", type=int, default=3, help="of each (default: 3)")
    parser.add_argument("--volcano", type=Path, metavar="PATH", help="vc-scheduler v1.15.1, for the live ones")
    parser.add_argument("--trace", nargs=argparse.REMAINDER, default=[], help="last: TRACE [--nodes N], for `replay`")
    args = parser.parse_args()
    names = {name for asked in args.names for name in GROUPS.get(asked, [asked])}
    if unknown := names.difference(*GROUPS.values()):
        parser.error(f"no such benchmark: {min(unknown)}")
    if args.runs < 1:
        parser.error("--runs must be 1 or more")
    if args.volcano and not args.volcano.is_file():
        parser.error(f"--volcano: {args.volcano} is no file")
    tables = (
        core.measure(args.runs, names),
        messy.measure(args.runs, names),
        files.measure(args.runs, names),
        victims.measure() if "victims" in names else (),
        pages.measure(args.runs) if "pages" in names else (),
        simulation.measure(args.runs, names, args.trace),
        agent.measure(args.runs) if "agent" in names else (),
        live.measure(args.runs, args.volcano, names),
    )
    for line in chain(*tables):
        print(line, flush=True)


main()
