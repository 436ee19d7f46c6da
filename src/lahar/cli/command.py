"""Changes to Typer that all commands share: the form of their help and errors, and flags that come in groups.

Typer's own help shows Python's types and cuts long flags short, so `help_of` replaces it.
"""

import re
import shutil
from collections.abc import Callable, Iterator
from functools import wraps
from inspect import Parameter, Signature, isclass, signature
from typing import Any, get_type_hints

from typer import TyperException
from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

from lahar.cli.terminal import results_alone, wrapped

_WIDEST = 100
_WIDEST_NAME = 30


class Command(TyperCommand):
    """A subcommand with our help, whose standard output is kept for its results."""

    def invoke(self, ctx: Any) -> Any:
        with results_alone():
            return super().invoke(ctx)

    def get_help(self, ctx: Any) -> str:
        return "\n".join(help_of(self, ctx))


class Group(TyperGroup):
    """A command with subcommands. Without arguments it prints its help."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--install-completion" in args:
            _answer_the_first_tab_in_zsh()
        return super().parse_args(ctx, args if args or ctx.resilient_parsing else ["--help"])

    def get_help(self, ctx: Any) -> str:
        return "\n".join(help_of(self, ctx))


def _answer_the_first_tab_in_zsh() -> None:
    """Makes the completion script that is installed for zsh work on the first Tab.

    On that Tab zsh runs the installed file itself. Typer's file only registers a function for later Tabs, so we add a
    call of that function.
    """
    from typer._completion_shared import COMPLETION_SCRIPT_ZSH, _completion_scripts

    _completion_scripts["zsh"] = f"{COMPLETION_SCRIPT_ZSH}%(complete_func)s"


def complaint(error: TyperException) -> str:
    """Returns Typer's error about a command line, worded as our own errors are."""
    message, context = " ".join(error.format_message().split()).rstrip("."), getattr(error, "ctx", None)
    message = message.replace(": Value error, ", ": ", 1)
    return f"{message[:1].lower()}{message[1:]} (see `{context.command_path if context else 'lahar'} --help`)"


def with_groups_spread(command: Callable[..., None]) -> Callable[..., None]:
    """Wraps a command so that Typer sees one parameter for each field of each of its flag groups.

    A flag group is a NamedTuple of flags that belong together. The command itself takes it as one parameter.
    """
    parameters = signature(command).parameters.values()
    groups = {each.name: each.annotation for each in parameters if _is_group(each.annotation)}

    @wraps(command)
    def gathering(**given: Any) -> None:
        gathered = {name: group(*map(given.pop, group._fields)) for name, group in groups.items()}
        command(**given, **gathered)

    spread: list[Parameter] = []
    for each in parameters:
        if each.name in groups:
            spread.extend(_fields(each.annotation))
        else:
            spread.append(each)
    vars(gathering)["__signature__"] = Signature([each.replace(kind=Parameter.KEYWORD_ONLY) for each in spread])
    return gathering


def _is_group(annotation: object) -> bool:
    return isclass(annotation) and issubclass(annotation, tuple)


def _fields(group: Any) -> Iterator[Parameter]:
    for name, annotation in get_type_hints(group, include_extras=True).items():
        yield Parameter(name, Parameter.KEYWORD_ONLY, default=group._field_defaults[name], annotation=annotation)


def help_of(command: TyperCommand | TyperGroup, context: Any) -> Iterator[str]:
    """Yields the lines of `--help`: the command's docstring, with its flags put in before `Examples:`."""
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
        if rows:
            yield from ("", f"{title}:", *_columns(rows, width))
    yield from ("", "Examples:", examples, "", wrapped(" ".join(statuses.split()), width))


def _argument(argument: TyperArgument) -> str:
    name = str(argument.metavar) if argument.nargs == 1 else f"{argument.metavar}..."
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
    """Yields names and their meanings in two columns. A name that is too long for its column gets a line to itself."""
    column = max((len(name) for name, _ in rows if len(name) <= min(_WIDEST_NAME, width // 3)), default=2)
    for name, meaning in rows:
        if len(name) > column:
            yield f"  {name}"
            name = ""
        yield wrapped(f"  {name:<{column}}  {meaning}", width, column + 4)
