"""Where the command starts, and the one place where bad input becomes an exit status."""

import gc
import os
import sys
from io import TextIOWrapper

from lahar.cli.app import COMMANDS, new_app
from lahar.cli.terminal import BAD_INPUT, tell
from lahar.manifests import InputError


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    asked = [name for name in sys.argv[1:2] if name in COMMANDS]
    if asked != ["agent"]:
        # At Python's own thresholds the collector walks every module, and then the whole cluster, many times over.
        gc.set_threshold(20_000, 5, 2)
    # Otherwise NumPy starts a thread for each core, for large matrix products that we never ask for.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        # No command pays for another's imports. The agent, which runs on every node, does without NumPy.
        new_app(asked or COMMANDS)(prog_name="lahar")
    except InputError as error:
        problem = str(error)
    except MemoryError:
        problem = "out of memory: this input needs more than the process may have"
    else:
        return
    finally:
        gc.freeze()  # Or Python looks through all that is left for garbage, on its way out.
    # Only now has the error let go of all that was read, and a message needs memory too.
    tell("error", problem)
    sys.exit(BAD_INPUT)
