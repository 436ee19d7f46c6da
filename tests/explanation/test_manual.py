import re
import shlex
import subprocess
from pathlib import Path

import msgspec

from lahar.explanation import answer
from tests.service.harness import LAHAR

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/planning.md").read_text().partition("\n## `lahar explain`")[2].partition("\n## ")[0]


def test_the_example_prints_what_is_shown():
    command, shown = re.search(r"```console\n\$ lahar (.*)\n([^`]*)```", PAGE).groups()
    done = subprocess.run([*LAHAR, *shlex.split(command)], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, shown, "")


def test_every_json_key_and_value_is_listed():
    parts = [each for each in vars(answer).values() if isinstance(each, type) and issubclass(each, msgspec.Struct)]
    keys = {field.encode_name for part in parts for field in msgspec.structs.fields(part)}
    listed = re.findall(r"`(\w+)`", PAGE.partition("### The answer as JSON")[2])
    assert set(listed) == {*keys, *answer.Standing, *answer.Outcome}
