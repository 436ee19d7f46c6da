"""Runs the `lahar` command to its end."""

import gc
import io
import json
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from unittest.mock import patch

from typer.main import get_command

from lahar.cli.app import new_app
from lahar.cli.entry import status_of
from lahar.manifests import InputError
from tests.scheduler.harness import flatten


class Terminal(io.TextIOWrapper):
    def isatty(self):
        return True


def lahar(*arguments, given="", screen=io.TextIOWrapper):
    """In this process, which is far quicker, unless it would fork: this one has threads."""
    if "simulate" in arguments and sum(str(each).startswith(("--config", "--queues")) for each in arguments) > 1:
        return lahar_as_process(*arguments, given=given)
    out, errors = screen(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
    with (
        patch("sys.stdin", io.TextIOWrapper(io.BytesIO(given.encode()))),
        redirect_stdout(out),
        redirect_stderr(errors),
    ):
        try:
            status = status_of(list(map(str, arguments)))
        finally:
            # The commands leave the collector off, or much hidden from it, as their process is about to end.
            gc.enable()
            gc.unfreeze()
    return subprocess.CompletedProcess(arguments, status, out.buffer.getvalue().decode(), errors.getvalue())


def printed(*arguments, given=""):
    """What a command that succeeds prints. One that refuses raises its message."""
    done = lahar(*arguments, given=given)
    if done.returncode:
        raise InputError(done.stderr.splitlines()[-1].removeprefix("error: "))
    return done.stdout


def lahar_as_process(*arguments, given="", **options):
    command, pipes = [sys.executable, "-m", "lahar", *arguments], dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    return subprocess.run(command, input=given, text=True, **pipes | options)


def dump(*manifests):
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": list(flatten(manifests))})


def every_command():
    """By what is typed, as in `lahar config check`."""
    found = [("lahar", get_command(new_app()))]
    for typed, command in found:
        found += [(f"{typed} {name}", each) for name, each in getattr(command, "commands", {}).items()]
    return dict(found)
