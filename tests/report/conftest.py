import json
from itertools import count

import pytest

from tests.commands import printed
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
    """What a command prints, parsed if it is JSON."""

    def lahar(*arguments):
        return json.loads(printed(*arguments)) if "json" in arguments else printed(*arguments)

    return lahar
