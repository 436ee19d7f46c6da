import json

import pytest
import yaml

from lahar import manifests
from testbed.builders import node
from tests.commands import lahar

NODES = [node(f"n{i}") for i in range(600)]
LIST = {"apiVersion": "v1", "kind": "List", "items": NODES}


@pytest.mark.parametrize(
    ("text", "task"),
    [
        (yaml.dump(json.loads(json.dumps(LIST)), Dumper=yaml.CSafeDumper), "parsing"),
        ("\n---\n".join(f"# a node\n{json.dumps(each)}" for each in NODES), "parsing"),
        (json.dumps(LIST), "reading"),
        ("\n".join(map(json.dumps, NODES)), "reading"),
    ],
    ids=["a YAML list", "YAML documents", "a JSON list", "JSON lines"],
)
def test_progress_rises_while_a_file_is_read(tmp_path, text, task):
    (file := tmp_path / "dump").write_text(text)
    told = []
    assert len(manifests.read([str(file)], lambda *news: told.append(news)).objects) == 600
    parts = [part for what, part in told if what == f"{task} {file}"]
    assert parts == sorted(parts)
    assert len({int(part * 3) for part in parts}) == 3


def test_plan_shows_it_on_standard_error_and_only_when_the_work_is_long(tmp_path, monkeypatch):
    (file := tmp_path / "dump").write_text(json.dumps(LIST))
    for quiet, shown in ((3600, ""), (0, f"reading {file}: 0%\ntaking the objects in: 0%\n")):
        monkeypatch.setattr("lahar.cli.terminal.QUIET_SECONDS", quiet)
        done = lahar("plan", str(file), "-o", "json")
        assert (json.loads(done.stdout)["binds"], done.stderr) == ([], shown)
