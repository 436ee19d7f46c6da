from datetime import datetime, timedelta

from testbed.budgets import READY, create_budget
from testbed.builders import gang, node
from tests.service.evictor.scenes import EVICTIONS

BORROWER = {"annotations": {"volcano.sh/preemptable": "true"}, "on": "lent", "cpu": 1, "status": READY}
KEPT = {"app": "kept"}


def closed_zone(configuration):
    """Returns a node that has been lent out, and is wanted back."""
    opens, closes = (datetime.now() + timedelta(hours=hours) for hours in (6, 7))
    arguments = {"tdm.revocable-zone.night": f"{opens:%H:%M}-{closes:%H:%M}", "tdm.evict.period": "1s"}
    configuration.actions += ", shuffle"
    configuration.plugins.append({"name": "tdm", "arguments": arguments})
    return node("lent", labels={"volcano.sh/revocable-zone": "night"})


def test_a_disruption_budget_stops_a_shuffle_and_another_victim_is_tried(start, admin, view, proxy, configuration):
    admin.create(closed_zone(configuration), *gang("g", 2, min_member=0, labels=KEPT, **BORROWER))
    create_budget(admin, "none", allowed=0, **KEPT)
    process = start(shuffleRate=100)
    process.wait_metric(EVICTIONS, 2, action="shuffle", outcome="refused")
    assert "disruption budget none" in view.wait_event("g-0", "EvictFailed")

    admin.create(*gang("free", 1, **BORROWER))
    assert view.wait_event("free-0", "Evict").startswith("shuffle: ")
    assert (view.terminating(), proxy.count("/eviction"), proxy.count("DELETE")) == ({"free-0"}, 3, 0)


def test_a_gang_stays_whole_if_its_budget_can_spare_only_some_of_it(start, admin, view, configuration):
    whole = {"annotations": {"volcano.sh/jdb-max-unavailable": "100%"}}
    admin.create(closed_zone(configuration), *gang("g", 2, labels=KEPT, group_fields=whole, **BORROWER))
    create_budget(admin, "one", allowed=1, **KEPT)
    start()
    assert "lets 1 of its job's 2 pods go" in view.wait_event("g-0", "EvictFailed")
    assert not view.terminating()
