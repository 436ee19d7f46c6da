"""A user's reason can tell `lahar explain` what is short, as the built-in ones do."""

import json

from lahar.testing import gang, node, queue
from tests.commands import dump, printed
from tests.scheduler.harness import config

PLUGIN = """
from lahar.plugin import Plugin, Reason, Shortage

class Rationed(Reason, frozen=True):
    code = "Rationed"
    queue: str
    over: int

    @property
    def short_of(self):
        return Shortage("nvidia.com/gpu", self.over, queue=self.queue)

    def __str__(self):
        return "it is over the ration"

class Ration(Plugin):
    name = "ration"

    def over_limit(self, queue, request):
        over = queue.allocated["nvidia.com/gpu"] + request["nvidia.com/gpu"] - 4
        return Rationed(queue.name, over) if over > 0 else None
"""


def test_explain_names_those_who_hold_what_a_user_s_reason_is_short_of(tmp_path):
    (tmp_path / "ration.py").write_text(PLUGIN)
    (file := tmp_path / "config.json").write_text(json.dumps(config(["gang", "ration"])))
    running = [gang("ours", 1, on="n", gpu=3), gang("theirs", 1, on="n", queue="other", gpu=2)]
    given = dump(node("n", gpu=8), queue(), queue("other"), running, gang("new", 1, gpu=3))
    answer = printed("explain", "new", "-", f"--config={file}", f"--plugins-dir={tmp_path}", "-o", "json", given=given)
    room = json.loads(answer)["room"]
    assert (room["where"], [holder["name"] for holder in room["holders"]]) == ("in queue default", ["default/ours"])
