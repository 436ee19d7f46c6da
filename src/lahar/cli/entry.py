"""Where the command starts, and the one place where bad input becomes an exit status."""

import gc
import os
import sys
from io import TextIOWrapper

import typer

from lahar.cli.agent import agent
from lahar.cli.options import new_app
from lahar.cli.terminal import BAD_INPUT, tell
from lahar.manifests import InputError


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _app()(prog_name="lahar")
    except InputError as error:
        tell("error", str(error))
        sys.exit(BAD_INPUT)


def _app() -> typer.Typer:
    """The agent runs on every node, so it is spared the memory of the other commands: NumPy and the scheduler."""
    if sys.argv[1:2] == ["agent"]:
        alone = new_app()
        alone.command()(agent)
        return alone
    # At Python's own thresholds the collector walks every module, and then the whole cluster, many times over.
    gc.set_threshold(20_000, 5, 2)
    # Otherwise NumPy starts a thread for each core, for large matrix products that we never ask for.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from lahar.cli.app import app

    return app
