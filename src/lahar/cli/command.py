"""What all commands do alike, where that is not what Typer would do."""

from typing import Any

from typer import TyperException
from typer.core import TyperCommand, TyperGroup

from lahar.cli.help import help_of
from lahar.cli.terminal import results_alone


class Command(TyperCommand):
    def invoke(self, ctx: Any) -> Any:
        with results_alone():
            return super().invoke(ctx)

    def get_help(self, ctx: Any) -> str:
        return "\n".join(help_of(self, ctx))


class Group(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--install-completion" in args:
            _answer_the_first_tab_in_zsh()
        return super().parse_args(ctx, args if args or ctx.resilient_parsing else ["--help"])

    def get_help(self, ctx: Any) -> str:
        return "\n".join(help_of(self, ctx))


def _answer_the_first_tab_in_zsh() -> None:
    """For that Tab zsh runs the installed file itself, and Typer's only prepares for the next."""
    from typer._completion_shared import COMPLETION_SCRIPT_ZSH, _completion_scripts

    _completion_scripts["zsh"] = f"{COMPLETION_SCRIPT_ZSH}%(complete_func)s"


def complaint(error: TyperException) -> str:
    """What Typer finds wrong with a command line, worded as our own errors are."""
    message, context = " ".join(error.format_message().split()).rstrip("."), getattr(error, "ctx", None)
    message = message.replace(": Value error, ", ": ", 1)
    return f"{message[:1].lower()}{message[1:]} (see `{context.command_path if context else 'lahar'} --help`)"
