"""What release 0.1.0 wrote or shipped. The files in `recorded/` are never edited, since users have them as they are.

- `snapshot.json` is its state dump, taken in the middle of the work that `test_taking_over.py` cuts off.
- `plan.json` is what its `lahar plan -o json` printed for that dump.
- `values.yaml` holds its chart's default values.
- `plugins.md` holds its tutorial, and its table of public names.
"""

import re
from pathlib import Path

RECORDED = Path(__file__).parent / "recorded"
DUMPED_AT = "2026-12-31T09:32:41Z"
PLUGINS_PAGE = (RECORDED / "plugins.md").read_text()


def tutorials_plugin(parent):
    """Saves the tutorial's plugin in a new folder, and returns the flag that loads it."""
    (folder := parent / "plugins").mkdir()
    (folder / "express.py").write_text(re.search(r"```python\n(.*?)```", PLUGINS_PAGE, re.DOTALL)[1])
    return f"--plugins-dir={folder}"
