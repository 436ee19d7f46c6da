"""Where the command starts, and the one place where bad input becomes an exit status."""

import gc
import os
import sys
from io import BytesIO, TextIOWrapper

_BAD_INPUT, _INTERRUPTED = 2, 130


def main() -> None:
    # Python has None for a stream that was closed.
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
        gc.freeze()  # Or Python looks through all that is left for garbage, on its way out.


def status_of(arguments: list[str]) -> int:
    """Runs the command. The imports are here so that Ctrl-C is answered while they load."""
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
    # Only now has the error let go of all that was read, and a message needs memory too.
    tell("error", problem)
    return _BAD_INPUT
