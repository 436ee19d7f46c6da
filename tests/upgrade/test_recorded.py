"""What release 0.1.0 wrote or shipped keeps working."""

import json
import re
import shutil
import tomllib

import pytest
import yaml

from lahar import plugin
from testbed.helm import CHART, helm
from tests.commands import lahar
from tests.extending.manual import PUBLIC, assert_has, rows
from tests.manual.pages import PAGES, ROOT
from tests.manual.reader import Reader
from tests.upgrade.release import DUMPED_AT, PLUGINS_PAGE, RECORDED, tutorials_plugin


def test_its_snapshot_gives_the_decisions_that_it_made_of_it(tmp_path):
    done = lahar("plan", RECORDED / "snapshot.json", tutorials_plugin(tmp_path), f"--now={DUMPED_AT}", "-o", "json")
    assert (done.returncode, "warning" in done.stderr) == (0, False), done.stderr
    now, then = json.loads(done.stdout), json.loads((RECORDED / "plan.json").read_text())
    assert [each["pod"] for each in now["evictions"]] == ["default/on-half-a-1"]
    assert now.keys() >= then.keys()
    for key in then.keys() - {"seconds"}:
        for new, old in zip(now[key], then[key], strict=True):
            # A row may gain keys, and a message may be worded anew.
            assert new | {"message": ""} == new | old | {"message": ""}, key


@pytest.mark.slow
def test_its_tutorial_can_be_followed(tmp_path, spawn, monkeypatch):
    """Its own tests must pass as they are. The layout of the tables that it shows may change, and their figures not."""
    without_output = re.sub(r"```console\n\$ (.*?)\n.*?```", r"```sh\n\1\n```", PLUGINS_PAGE, flags=re.DOTALL)
    monkeypatch.setitem(PAGES, "tutorial", without_output)
    printed = Reader(tmp_path, spawn).follow("tutorial")
    assert re.search(r"hooks: trait, filter_node, score_node.*2 passed.*98\.0% +52\.1%", printed, re.DOTALL)


def test_its_public_names_remain_with_their_members_and_parameters():
    for names, members in rows(PUBLIC, page=PLUGINS_PAGE):
        assert_has(plugin, names)
        if len(names) == 1:
            assert_has(getattr(plugin, *names), members)


def test_its_values_give_the_same_release_as_todays_defaults(binaries, tmp_path):
    """`helm upgrade --reuse-values` takes the former chart's values as the defaults, so newer keys are unset."""
    reused = shutil.copytree(CHART, tmp_path / "chart")
    shutil.copy(RECORDED / "values.yaml", reused)

    def manifests(chart, *flags):
        switches = "--set=agent.enabled=true,monitoring.enabled=true"
        rendered = yaml.safe_load_all(helm("template", "lahar", chart, switches, *flags))
        return [each | {"data": "random"} if each["kind"] == "Secret" else each for each in rendered if each]

    assert manifests(reused) == manifests(CHART, f"--values={RECORDED / 'values.yaml'}") == manifests(CHART)


def test_its_version_is_not_used_again():
    """Otherwise pip would keep the former package, and a node would run the former image with the new chart's flags."""
    assert tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"] != "0.1.0"
