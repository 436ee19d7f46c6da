"""The command starts here. This is the one place where bad input becomes an exit status."""

import gc
import os
import sys
from io import BytesIO, TextIOWrapper

_BAD_INPUT, _INTERRUPTED = 2, 130


def main() -> None:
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
        sys.exit(status_of(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    finally:
        gc.freeze()  # Otherwise Python searches all remaining objects for garbage as it exits.


def status_of(arguments: list[str]) -> int:
    """Runs the command, and returns its exit status. The imports are here so that `main` catches Ctrl-C during them."""
    from typer import TyperException

    from lahar.cli.app import COMMANDS, new_app
    from lahar.cli.command import complaint
    from lahar.cli.terminal import tell
    from lahar.manifests import InputError

    app = new_app([name for name in arguments[:1] if name in COMMANDS] or COMMANDS)
    try:
        return app(arguments, prog_name="lahar", standalone_mode=False) or 0
    except TyperException as error:
        problem = complaint(error)
    except InputError as error:
        problem = str(error)
    except MemoryError:
        problem = "out of memory: this input needs more than the process may have"
    # Print outside the `except` blocks. The exception keeps all the input alive, and printing needs memory too.
    tell("error", problem)
    return _BAD_INPUT
