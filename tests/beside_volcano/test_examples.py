"""Every manifest in Volcano's repository is planned, or its user is told why not."""

import gc
import os
import re
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from lahar.cli.app import new_app
from lahar.manifests import InputError
from testbed.builders import node
from testbed.volcano import SOURCE_VARIABLE

MAKES_PODS = re.compile(r"Pod|Deployment|.*Set|.*Job|JobFlow|JobTemplate|Workflow.*|SparkApplication")
REFUSED = {
    "example/invalid_jobs/duplicatedTaskName-webhook-deny.yaml": "two tasks have the same name",
    "example/invalid_jobs/minAvailable-webhook-deny.yaml": "minAvailable 5 is more than",
}


@pytest.fixture
def source():
    return Path(os.environ.get(SOURCE_VARIABLE) or pytest.skip(f"needs {SOURCE_VARIABLE}"))


@pytest.fixture
def plan(tmp_path):
    app, nodes = new_app(["plan"]), tmp_path / "nodes.yaml"
    nodes.write_text(yaml.safe_dump_all(node(name, cpu=64, gpu=8) for name in ("a", "b")))
    yield lambda path: CliRunner().invoke(app, ["plan", str(nodes), str(path)], catch_exceptions=False).output
    gc.enable()  # A plan turns it off for the rest of its process.


def test_no_workload_is_passed_over_in_silence(source, plan):
    patterns = ("example/**/*.yaml", "installer/*.yaml", "benchmark/manifests/**/*.yaml", "staging/**/artifacts/*.yaml")
    started = 0
    for file in sorted(file for pattern in patterns for file in source.glob(pattern)):
        if cause := REFUSED.get(file.relative_to(source).as_posix()):
            with pytest.raises(InputError, match=cause):
                plan(file)
            continue
        said = plan(file)
        started += "Starts" in said
        documents = filter(None, yaml.load_all(file.read_text(), yaml.CSafeLoader))
        names = [each["metadata"] for each in documents if MAKES_PODS.fullmatch(each["kind"])]
        unnamed = [each for each in names if (each.get("name") or each["generateName"]) not in said]
        assert len(unnamed) <= sum(map(int, re.findall(r"and (\d+) more", said))), file
    assert started >= 18


def test_each_template_of_the_chart_is_refused_as_one(source, plan):
    templates = sorted(source.glob("installer/helm/chart/volcano/templates/*.yaml"))
    assert templates
    for file in templates:
        with pytest.raises(InputError, match=rf"{file.name}:\d+: .*helm template"):
            plan(file)
