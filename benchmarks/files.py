"""`lahar plan` as a whole process, from its start to its exit."""

import tempfile
import textwrap
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from statistics import median

import msgspec
import yaml

from benchmarks.dump import dumped_cluster
from benchmarks.process import require, run_python
from benchmarks.workloads import ONE_GPU
from testbed.builders import gang

NAMES = ("example", "json", "yaml")

_EXAMPLE = Path(__file__).parents[1] / "examples/two-teams"
_ONLY_PARSE = "import sys, yaml\nfor _ in yaml.parse(open(sys.argv[1], 'rb').read(), yaml.CSafeLoader): pass"
_ONLY_LOAD = "import gc, sys, yaml\ngc.disable()\nyaml.load(open(sys.argv[1], 'rb').read(), yaml.CSafeLoader)"


def measure(runs: int, names: Collection[str]) -> Iterator[str]:
    if set(NAMES) & set(names):
        yield "| `lahar plan` on | Time | Peak memory |\n|---|--:|--:|"
    if "example" in names:
        yield _row("the example", runs, "-m", "lahar", "plan", _EXAMPLE)
    with tempfile.TemporaryDirectory() as folder:
        if "json" in names:
            yield _planned(Path(folder, "dump.json"), 150_000, _write_json, runs)
        if "yaml" in names:
            yield _planned(file := Path(folder, "dump.yaml"), 12_000, _write_yaml, runs)
            yield _row("(that file, only parsed by libyaml through PyYAML)", runs, "-c", _ONLY_PARSE, file)
            yield _row("(that file, only loaded by PyYAML's `CSafeLoader`)", runs, "-c", _ONLY_LOAD, file)
    yield ""


def _planned(file: Path, pods: int, write: Callable[[Path, Iterator[dict]], None], runs: int) -> str:
    write(file, (each for part in (dumped_cluster(pods), gang("new", 8, **ONE_GPU)) for each in part))
    title = f"kubectl's {file.suffix[1:].upper()} dump of {pods:,} pods, {file.stat().st_size / 1e6:,.0f} MB"
    return _row(title, runs, "-m", "lahar", "plan", file, "-o", "json", binds=8)


def _row(title: str, runs: int, *arguments: object, binds: int | None = None) -> str:
    done = [run_python(*arguments) for _ in range(runs)]
    if binds is not None:
        require(title, len(done[0].document["binds"]), binds)
    return (
        f"| {title} | {median(run.seconds for run in done):.2f} s | {median(run.megabytes for run in done):,.0f} MB |"
    )


def _write_json(file: Path, manifests: Iterator[dict]) -> None:
    with file.open("w") as out:
        out.write('{\n    "apiVersion": "v1",\n    "items": [')
        for position, manifest in enumerate(manifests):
            text = msgspec.json.format(msgspec.json.encode(manifest), indent=4).decode()
            out.write(("," if position else "") + f"\n{text}".replace("\n", "\n        "))
        out.write('\n    ],\n    "kind": "List"\n}\n')


def _write_yaml(file: Path, manifests: Iterator[dict]) -> None:
    with file.open("w") as out:
        out.write("apiVersion: v1\nitems:\n")
        for manifest in manifests:
            unshared = msgspec.json.decode(msgspec.json.encode(manifest))  # kubectl writes no anchors.
            out.write("-" + textwrap.indent(yaml.dump(unshared, Dumper=yaml.CSafeDumper), "  ")[1:])
        out.write("kind: List\n")
