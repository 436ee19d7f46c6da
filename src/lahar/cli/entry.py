"""The command starts here. This is the one place where bad input becomes an exit status."""

import gc
import os
import sys
from io import BytesIO, TextIOWrapper

_BAD_INPUT, _INTERRUPTED = 2, 130
_SWITCHES = ("-A", "--all-namespaces")
_FLAGS_WITH_VALUES = ("-n", "--namespace", "--context", "--kubeconfig", "-o", "--output")
"""Users of kubectl put these anywhere, also before the command."""


def as_kubectl_plugin() -> None:
    """Runs as `kubectl lahar`. kubectl calls this by its name, `kubectl-lahar`, and passes on every argument."""
    sys.argv[1:] = with_command_first(sys.argv[1:])
    main("kubectl lahar")


def with_command_first(arguments: list[str]) -> list[str]:
    """Moves kubectl's flags behind the command. If no command follows them, it is `jobs`."""
    at = 0
    while at < len(arguments) and (arguments[at].startswith(_FLAGS_WITH_VALUES) or arguments[at] in _SWITCHES):
        at += 2 if arguments[at] in _FLAGS_WITH_VALUES else 1
    flags, rest = arguments[:at], arguments[at:]
    if rest and not rest[0].startswith("-"):
        return [rest[0], *flags, *rest[1:]]
    return arguments if arguments in (["-h"], ["--help"], ["--version"]) else ["jobs", *arguments]


def main(program: str = "lahar") -> None:
    # Python sets a standard stream to None if it was closed, so put an empty one in its place.
    sys.stdin, sys.stdout = (each or TextIOWrapper(BytesIO()) for each in (sys.stdin, sys.stdout))
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if sys.argv[1:2] != ["agent"]:
        # At Python's own thresholds the collector walks every module, and then the whole cluster, many times over.
        gc.set_threshold(20_000, 5, 2)
    # Otherwise NumPy starts a thread for each core, for large matrix products that we never ask for.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        sys.exit(status_of(sys.argv[1:], program))
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    finally:
        gc.freeze()  # Otherwise Python searches all remaining objects for garbage as it exits.


def status_of(arguments: list[str], program: str = "lahar") -> int:
    """Runs the command, and returns its exit status. The imports are here so that `main` catches Ctrl-C during them."""
    from typer import TyperException

    from lahar.cli.app import COMMANDS, new_app
    from lahar.cli.command import complaint
    from lahar.cli.terminal import tell
    from lahar.manifests import InputError

    app = new_app([name for name in arguments[:1] if name in COMMANDS] or COMMANDS)
    try:
        return app(arguments, prog_name=program, standalone_mode=False) or 0
    except TyperException as error:
        problem = complaint(error)
    except InputError as error:
        problem = str(error)
    except MemoryError:
        problem = "out of memory: this input needs more than the process may have"
    # Print outside the `except` blocks. The exception keeps all the input alive, and printing needs memory too.
    tell("error", problem)
    return _BAD_INPUT
