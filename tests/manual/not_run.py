"""The shown commands that cannot be run here, and what is run in their place."""

import re
from typing import NamedTuple


class Excuse(NamedTuple):
    pattern: str
    reason: str
    stand_in: str


_MAKE = 'make --dry-run --directory "$CLONE"'

EXCUSES = [
    Excuse(r"make (demo|test)", "they install from a registry, and the second is this run", rf"{_MAKE} \1"),
    Excuse(r"make (sandbox.*)", "it runs until Ctrl-C; tests/manual/test_sandbox.py starts it", rf"{_MAKE} \1"),
    Excuse(
        r'make bench ONLY="(.*)"',
        "it takes minutes, so it is stopped once the names have been accepted",
        rf"{_MAKE} bench ONLY='\1' | grep '\1' && grep 'runs must' <(python -m benchmarks \1 --runs=0 2>&1)",
    ),
    Excuse(r"make (bench \w+=(.*))", "it takes an hour", rf"{_MAKE} \1 | grep '\2'"),
    Excuse(r"(pip \w+[^&]*).*", "it needs a registry; tests/deploy/test_wheel.py installs without one", r"\1 --help"),
    Excuse(r"docker build .*", "it needs Docker and a registry", 'test -f "$CLONE/Dockerfile"'),
    Excuse(r"(kubectl .*\b(logs|port-forward) .*)", "no pod really runs, so only the flags are tried", r"\1 --help"),
]


def stand_in_for(command):
    for each in EXCUSES:
        if found := re.fullmatch(each.pattern, command.partition("  #")[0].strip()):
            return found.expand(each.stand_in)
    return None
