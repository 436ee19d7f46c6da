"""Reads what the manual says that Lahar supports of Volcano."""

import re

from tests.manual.pages import quoted, rows, section


def listed_actions():
    return set(re.findall(r"`(\w+)`", section("volcano.md", "Actions")))


def supported_plugins():
    text = section("volcano.md", "Plugins").partition("|")[0]
    return {*quoted(text), *(name.strip("`") for name, _ in rows("volcano.md", "Plugins"))}


def unsupported_plugins():
    return {name for names, *_ in rows("volcano.md", "Not supported") for name in quoted(names)}
