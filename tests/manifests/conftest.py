import pytest
import yaml

from lahar.manifests import complete, read
from lahar.objects import KINDS, Unreadable, convert


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes text, bytes or a list of manifests into the current folder, and returns the file's name."""
    monkeypatch.chdir(tmp_path)

    def write(content, name="in.yaml"):
        if isinstance(content, list):
            content = yaml.safe_dump_all(content)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return write


class Completed:
    def __init__(self, objects, warnings):
        self.objects = objects
        self.warnings = warnings
        self.pods, self.groups, self.queues, self.nodes = map(self._by_name, ("Pod", "PodGroup", "Queue", "Node"))
        self.budgets = self._by_name("PodDisruptionBudget")

    def _by_name(self, kind):
        readable = (each for each in self.objects if not isinstance(each, Unreadable))
        return {each.metadata.name: each for each in readable if each.api.kind == kind}


@pytest.fixture
def completed(write):
    """Reads and completes manifests, over the `live` ones."""
    kinds = {kind.api.kind: kind for kind in KINDS}

    def completed(*written, live=(), default_queue="default"):
        manifests = read([write(list(written))])
        snapshot = [convert(each, kinds[each["kind"]]) for each in live]
        objects = complete(
            manifests, snapshot, scheduler_names=["volcano"], default_queue=default_queue, enforces_quotas=True
        )
        return Completed(objects, manifests.warnings)

    return completed
