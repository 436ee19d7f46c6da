import asyncio
import os

import pytest

from lahar.manifests import InputError
from lahar.service import ConfigurationSource
from lahar.service.configuration import Reading
from lahar.service.configuration_changes import changes_between
from tests.scheduler.harness import config


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr("lahar.service.configuration.POLL_SECONDS", 0.001)


def source_of(file):
    def read():
        if not file.exists() or (text := file.read_text()) == "bad":
            raise InputError("no good")
        return Reading(text, text)

    return ConfigurationSource(file, read)


def mount(folder, version, text):
    """As the kubelet updates a ConfigMap's volume."""
    (folder / version).mkdir()
    (folder / version / "conf").write_text(text)
    (folder / "..data_tmp").symlink_to(version)
    (folder / "..data_tmp").rename(folder / "..data")


async def test_the_swap_of_a_config_map_s_link_is_a_change(tmp_path):
    mount(tmp_path, "..first", "old")
    (tmp_path / "conf").symlink_to("..data/conf")
    source = source_of(tmp_path / "conf")
    mount(tmp_path, "..second", "new")
    assert await anext(source.changes()) == "new"


@pytest.mark.parametrize("spoil", [lambda file: file.write_text("bad"), os.remove], ids=["bad", "missing"])
async def test_a_spoilt_file_fails_once_and_leaves_the_last_good_one(tmp_path, spoil):
    (file := tmp_path / "conf").write_text("good")
    source = source_of(file)
    change = asyncio.ensure_future(anext(source.changes()))
    spoil(file)
    while not source.is_stale:
        await asyncio.sleep(0.001)
    await asyncio.sleep(0.05)
    assert source.current.configuration == "good"
    (tmp_path / "next").write_text("better")
    (tmp_path / "next").rename(file)
    assert await change == "better"
    assert (source.refusals, source.is_stale) == (1, False)


def test_a_reload_names_what_changed_and_shows_no_value_that_may_be_secret():
    def document(weight, secret, *more, **rest):
        plugins = [
            {"name": "binpack", "arguments": {"binpack.weight": weight}},
            {"name": "mine", "arguments": {"key": secret}},
        ]
        return config([*more, "gang"], plugins, metrics={"address": f"https://me:{secret}@host"}, **rest)

    old, new = document(1, "hush"), document(5, "shh", "sla", actions="allocate", evictions={"preempt": "off"})
    assert changes_between(old, old) == []
    assert changes_between(old, new) == [
        "plugins: gang | binpack, mine -> sla, gang | binpack, mine",
        "binpack.binpack.weight: 1 -> 5",
        "mine.key: changed",
        "actions: enqueue, allocate, backfill -> allocate",
        "metrics.address: changed",
        "evictions.preempt: (default) -> off",
    ]
