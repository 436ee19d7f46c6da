"""Lets a test skip minutes that it cannot wait for. `python -m testbed.clock FILE ...` is `lahar ...` on that clock.

Only Lahar's time of day jumps. Its timers keep their pace, so it notices with the next change in the cluster. To it,
whatever the API server stamps after a skip is already that old.
"""

import sys
import time
from pathlib import Path


class Clock:
    """The test's handle on the file that says how far Lahar's clock is ahead."""

    def __init__(self, path: Path) -> None:
        self.command = (sys.executable, "-m", "testbed.clock", str(path))
        self._path = path
        self._ahead = 0.0
        self.skip(0)

    def skip(self, seconds: float) -> None:
        self._ahead += seconds
        (draft := self._path.with_suffix(".draft")).write_text(str(self._ahead))
        draft.rename(self._path)


if __name__ == "__main__":
    from lahar.cli import main

    ahead, real_time = Path(sys.argv.pop(1)), time.time
    time.time = lambda: real_time() + float(ahead.read_text())
    main()
