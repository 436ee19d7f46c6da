import gc
import json
from itertools import count

import pytest
from typer.testing import CliRunner

from lahar.cli.app import new_app
from tests.scheduler.harness import flatten


@pytest.fixture
def saved(tmp_path):
    """Writes manifests, or one configuration, to a new file."""
    numbers = count(1)

    def saved(*documents):
        path = tmp_path / f"{next(numbers)}.json"
        path.write_text("\n".join(map(json.dumps, flatten(documents))))
        return path

    return saved


@pytest.fixture
def lahar():
    """What a command prints, parsed if it is JSON. It runs in this process, which is far quicker."""

    def lahar(*arguments):
        done = CliRunner().invoke(new_app(), list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return json.loads(done.stdout) if "json" in arguments else done.stdout

    yield lahar
    gc.enable()
    gc.unfreeze()
