"""Reads the tables of docs/plugins.md."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/plugins.md").read_text()
PUBLIC, PROVISIONAL = "What is public", "Provisional names and members"


def rows(heading, table=0):
    """Lists the names in each cell of one of the section's tables, with their parameters if they are called."""
    below = re.split(rf"^#+ {heading}\n", PAGE, flags=re.MULTILINE)[1]
    lines = re.findall(r"\|---\|\n(.*?)(?:\n\n|\Z)", below, re.DOTALL)[table].splitlines()
    return [[dict(re.findall(r"`(\w+)(\(.*?\))?`", cell)) for cell in row.split(" | ")] for row in lines]
