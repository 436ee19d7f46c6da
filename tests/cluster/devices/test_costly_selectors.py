"""A selector that would take long for all the devices of a cluster is not run, and holds up only its own pod."""

from lahar.objects.device_selectors import Selector
from testbed.builders import gang, node
from testbed.devices import attribute, claiming, device, device_class, request, resource_claim, resource_slice
from tests.scheduler.harness import plan


def test_a_costly_selector_runs_only_if_few_devices_differ_in_what_it_reads(monkeypatch):
    runs, matches = [], Selector.matches
    monkeypatch.setattr(Selector, "matches", lambda *arguments: runs.append(1) or matches(*arguments))
    loops = f"{list(range(50))}.all(a, {list(range(50))}.all(b, a + b >= 0))"
    nodes = [
        [node(name), resource_slice(name, [device(f"d{i}", {"uuid": f"{name}-{i}", "model": "a"}) for i in range(8)])]
        for name in (f"n{i}" for i in range(100))
    ]
    jobs = [
        [
            resource_claim(name, request("gpu", 1, f"{loops} && {attribute(name)} != ''")),
            gang(name, 1, spec=claiming(name)),
        ]
        for name in ("uuid", "model")
    ]

    outcome = plan(device_class(), nodes, jobs)
    assert outcome.started == ["model"]
    assert outcome.reasons["uuid"].endswith("it could take too long for 800 devices that differ in what it reads")
    assert len(runs) < 10
