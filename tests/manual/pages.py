"""Reads the manual's pages: their sections and tables, and what they tell a reader to type and to save."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "src/lahar"
PAGES = {path.name: path.read_text() for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}

_BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
_HERE_DOCUMENT = r".*<<(\w+)\n(?:.*\n)*?\1$"
_CONTINUED_LINE = r"(?:.*(?:\\|&&|\|)\n)*.+"


def path_of(page):
    return ROOT / page if page == "README.md" else ROOT / "docs" / page


def block(page, language):
    return re.search(f"```{language}\n(.*?)```", PAGES[page], re.DOTALL)[1]


def prose(text):
    return re.sub(r"```.*?```", "", text, flags=re.DOTALL)


def section(page, heading):
    """Up to the next heading of any level."""
    return re.split(r"\n#+ ", re.split(f"\n#+ {re.escape(heading)}\n", prose(PAGES[page]))[1])[0]


def rows(page, heading, table=0):
    """The cells of one of the section's tables."""
    lines = re.findall(r"^\|.*?\|$(?!\n\|)", section(page, heading), re.DOTALL | re.MULTILINE)[table].splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[2:]]


def quoted(text):
    return re.findall(r"`(.+?)`", text)


class Shown(NamedTuple):
    command: str
    output: str | None = None
    """Where the page shows it. `...` stands for any text, and lines may be broken anew."""

    def agrees_with(self, printed):
        if self.output is None:
            return True
        pattern = ".*".join(re.escape(" ".join(part.split())) for part in self.output.split("..."))
        return bool(re.fullmatch(pattern, " ".join(printed.split())))


def blocks(page):
    return [(language, text) for _, language, text in _BLOCK.findall(PAGES[page])]


def commands(page):
    """An `sh` block holds commands. In a `console` block each follows `$ `, and its output follows it."""
    for language, text in blocks(page):
        if language == "sh":
            yield from (Shown(each[0]) for each in re.finditer(f"{_HERE_DOCUMENT}|{_CONTINUED_LINE}", text, re.M))
        elif language == "console":
            for exchange in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
                yield Shown(*exchange.split("\n", 1))


def files(page):
    """The name of a file to create stands alone on its line, above its block."""
    return dict(re.findall(r"^`(\S+)`\n\n```\w+\n(.*?)```", PAGES[page], re.MULTILINE | re.DOTALL))
