"""Reads the tables of docs/plugins.md and of what is provisional, and compares them with the code."""

import re
from inspect import getsource, signature
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGE = "\n".join((ROOT / name).read_text() for name in ("docs/plugins.md", "src/lahar/plugins/README.md"))
PUBLIC, PROVISIONAL = "What is public", "Provisional names and members"


def rows(heading, table=0, page=PAGE):
    """Lists the names in each cell of one of the section's tables, with their parameters if they are called."""
    below = re.split(rf"^#+ {heading}\n", page, flags=re.MULTILINE)[1]
    lines = re.findall(r"\|---\|\n(.*?)(?:\n\n|\Z)", below, re.DOTALL)[table].splitlines()
    return [[dict(re.findall(r"`(\w+)(\(.*?\))?`", cell)) for cell in row.split(" | ")] for row in lines]


def assert_has(owner, members):
    declared = {name for each in getattr(owner, "__mro__", ()) for name in getattr(each, "__annotations__", {})}
    for name, parameters in members.items():
        assert name in declared or hasattr(owner, name) or f"self.{name} = " in getsource(owner), name
        if parameters:
            taken = [each for each in signature(getattr(owner, name)).parameters if each != "self"]
            assert f"({', '.join(taken)})" == parameters, name
