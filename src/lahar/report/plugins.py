"""Describes plugins and actions for `lahar plugins`. The descriptions come from their docstrings."""

import ast
import inspect
import textwrap
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Literal

import msgspec

from lahar.configurable.arguments import Configurable, arguments_of
from lahar.framework.plugin import Plugin
from lahar.report.configuration import show_value
from lahar.report.text import as_json, printable
from lahar.scheduler.config.vetting import hooks_of

_SHOWN_AS = {"filters": "filter", "scorers": "score"}
_INDENT = 4


class ListedArgument(msgspec.Struct):
    """One argument of a plugin or an action, as it is listed."""

    name: str
    default: str
    meaning: str


class Listed(msgspec.Struct):
    """One plugin or action, as it is listed."""

    name: str
    kind: Literal["plugin", "action"]
    origin: str
    summary: str
    hooks: list[str]
    arguments: list[ListedArgument]


def describe(kind: type[Configurable], origin: str) -> Listed:
    is_plugin = issubclass(kind, Plugin)
    hooks = list(dict.fromkeys(_SHOWN_AS.get(hook, hook) for hook in hooks_of(kind))) if is_plugin else []
    summary = (kind.__doc__ or "").strip().partition("\n")[0]
    return Listed(kind.name, "plugin" if is_plugin else "action", origin, summary, hooks, describe_arguments(kind))


def describe_arguments(kind: type[Configurable]) -> list[ListedArgument]:
    meanings = {name: text for each in reversed(kind.__mro__) for name, text in _attribute_docstrings(each)}
    return [
        ListedArgument(
            f"{each.key}NAME" if each.key.endswith(".") else each.key,
            "none" if each.default in (None, "", [], {}) else show_value(each.default),
            meanings.get(each.attribute, ""),
        )
        for each in arguments_of(kind)
    ]


def listing_as_json(listed: Sequence[Listed], problems: Sequence[str]) -> bytes:
    return as_json({"plugins": listed, "problems": problems})


def listing_as_table(listed: Sequence[Listed]) -> Iterator[str]:
    for each in listed:
        yield printable(f"{each.name}  ({each.kind} of {each.origin})")
        settings = [f"{argument.name}: {argument.default}" for argument in each.arguments]
        width = max(map(len, settings), default=0)
        lines = [each.summary, f"hooks: {', '.join(each.hooks)}" if each.hooks else ""]
        lines += [
            f"  {text:<{width}}  {argument.meaning}" for text, argument in zip(settings, each.arguments, strict=True)
        ]
        yield from (" " * _INDENT + printable(line.rstrip()) for line in lines if line)


def _attribute_docstrings(kind: type) -> Iterator[tuple[str, str]]:
    """Yields each attribute's name and docstring. Python does not keep these, so the source is parsed."""
    try:
        [definition] = ast.parse(textwrap.dedent(inspect.getsource(kind))).body
    except (OSError, TypeError, SyntaxError):
        return
    for pair in pairwise(getattr(definition, "body", ())):
        match pair:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                yield name, " ".join(text.split())
