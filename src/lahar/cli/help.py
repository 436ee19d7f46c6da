"""`--help`. Typer's own shows Python's types, and cuts long flags short."""

import re
import shutil
from collections.abc import Iterator
from typing import Any

from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

from lahar.cli.terminal import wrapped

_WIDEST = 100
_WIDEST_NAME = 30


def help_of(command: TyperCommand | TyperGroup, context: Any) -> Iterator[str]:
    """The command's docstring, with its flags put in before `Examples:`."""
    width = min(shutil.get_terminal_size().columns, _WIDEST)
    about, _, closing = (command.help or "").partition("\n\nExamples:\n")
    examples, _, statuses = closing.partition("\n\n")
    flags = [each for each in command.get_params(context) if isinstance(each, TyperOption) and not each.hidden]
    arguments = [each for each in command.params if isinstance(each, TyperArgument)]

    sections = {"Arguments": [(_argument(each), each.help or "") for each in arguments]}
    usage = [context.command_path, "[OPTIONS]", *(name for name, _ in sections["Arguments"])]
    if isinstance(command, TyperGroup):
        sections["Commands"] = [(name, (each.help or "").partition("\n")[0]) for name, each in command.commands.items()]
        usage.append("COMMAND")
    for flag in sorted(flags, key=lambda flag: bool(flag.rich_help_panel)):
        sections.setdefault(flag.rich_help_panel or "Options", []).append((_flag(flag), _meaning(flag)))

    yield f"Usage: {' '.join(usage)}"
    for paragraph in about.split("\n\n"):
        yield from ("", wrapped(" ".join(paragraph.split()), width))
    for title, rows in sections.items():
        yield from ("", f"{title}:", *_columns(rows, width)) if rows else ()
    yield from ("", "Examples:", examples, "", wrapped(" ".join(statuses.split()), width))


def _argument(argument: TyperArgument) -> str:
    name = f"{argument.metavar}{'...' * (argument.nargs != 1)}"
    return name if argument.required else f"[{name}]"


def _flag(flag: TyperOption) -> str:
    names = ", ".join(sorted(flag.opts, key=len))
    if flag.is_flag:
        return re.sub("^--", "--[no-]", names) if flag.secondary_opts else names
    return f"{names} {flag.metavar or '|'.join(flag.type_descriptor.choices or ())}"


def _meaning(flag: TyperOption) -> str:
    default = "on" if flag.default is True else flag.default
    shown = ", ".join(default) if isinstance(default, list) else default
    return f"{flag.help} Default: {shown}" if shown else str(flag.help)


def _columns(rows: list[tuple[str, str]], width: int) -> Iterator[str]:
    """A name that is too long for its column has a line to itself."""
    column = max((len(name) for name, _ in rows if len(name) <= min(_WIDEST_NAME, width // 3)), default=2)
    for name, meaning in rows:
        yield from [f"  {name}"] * (len(name) > column)
        yield wrapped(f"  {name if len(name) <= column else '':<{column}}  {meaning}", width, column + 4)
