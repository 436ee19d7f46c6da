"""What the pages tell a reader to type, and to save."""

import re
from typing import NamedTuple

from tests.test_docs import PAGES

_BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
_HERE_DOCUMENT = r".*<<(\w+)\n(?:.*\n)*?\1$"
_CONTINUED_LINE = r"(?:.*(?:\\|&&|\|)\n)*.+"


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
