"""Takes the README's picture: the page of examples/busy."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from testbed.browser import browser

_ROOT = Path(__file__).parents[1]
_PLAN = ("plan", "examples/busy", "--now=2026-01-01T12:00:00Z", "--output=html")
_WIDTH = 1180


def main() -> None:
    with TemporaryDirectory() as folder, browser(Path(folder)) as firefox:
        page = Path(folder, "plan.html")
        page.write_bytes(subprocess.check_output([sys.executable, "-m", "lahar", *_PLAN], cwd=_ROOT))
        firefox.open(page, width=_WIDTH)
        # What is left fits a screen.
        firefox.run("document.querySelectorAll('#running, #users, .keys').forEach(each => each.remove())")
        firefox.type("#nodes input", "rack=a")
        firefox.run("document.activeElement.blur()")
        (_ROOT / "docs/plan.png").write_bytes(firefox.picture())


if __name__ == "__main__":
    main()
