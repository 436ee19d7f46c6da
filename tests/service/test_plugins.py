"""The plugins that follow objects of their own, and a user's, on the real API server."""

from testbed.builders import REQUIRED, gang, group, node, queue, quota
from tests.service.evictor.scenes import ConfigurationFile

OWN = """
from lahar.plugin import Plugin

class Avoid(Plugin):
    name = "avoid"

    def filter_node(self, shape, node):
        return node.name != {name!r}
"""


def keeping_to(*groups):
    return {"nodeGroupAffinity": {REQUIRED: groups}}


def test_quotas_node_groups_and_a_user_s_plugin_are_followed_as_they_change(lahar, admin, view, tmp_path):
    (file := ConfigurationFile(tmp_path / "scheduler.conf")).plugins += [
        {"name": name} for name in ("resourcequota", "nodegroup", "avoid")
    ]
    file.write()
    (tmp_path / "avoid.py").write_text(OWN.format(name="b"))
    (tmp_path / "unnamed.py").write_text("import nowhere")
    admin.create(*(node(name, cpu=1, labels={"volcano.sh/nodegroup-name": name}) for name in "abc"))
    admin.create(queue("q", affinity=keeping_to("b")), *gang("g", 2, min_member=1, queue="q", cpu=1))
    admin.create(quota({"requests.nvidia.com/gpu": 2}, {}))
    admin.create(*(group(name, queue="q", minResources={"requests.nvidia.com/gpu": 2}) for name in ("first", "second")))
    process = lahar(f"--scheduler-conf={file.path}", f"--plugins-dir={tmp_path}")

    assert "0 left of 2" in view.wait_reason("PodGroup", "second", "QuotaExceeded")["message"]
    admin.patch("ResourceQuota", "limit", {"status": {"hard": {"requests.nvidia.com/gpu": "4"}}}, status=True)
    view.wait_status("PodGroup", "second", phase="Inqueue")

    assert (
        "2 of 3 nodes outside its queue's node groups, 1 refused by avoid"
        in view.wait_reason("PodGroup", "g", "NoNodeFits")["message"]
    )
    admin.patch("Queue", "q", {"spec": {"affinity": keeping_to("b", "c")}})
    view.wait_bound("g-0")

    (tmp_path / "avoid.py").write_text(OWN.format(name="b") + "(")
    file.write()
    process.wait_for("keeping the last good configuration")
    (tmp_path / "avoid.py").write_text(OWN.format(name="a"))
    file.reload(process)
    view.wait_bound("g-1")
    assert view.nodes() == {"g-0": "c", "g-1": "b"}
    assert "unnamed.py:1: cannot be loaded" in process.log
