"""What scheduling costs the API server, in requests."""

import re
from collections import Counter

from testbed.builders import gang, node, queue
from tests.service.harness import WRITES

GANGS, SIZE = 5, 4


def test_a_gang_costs_a_bind_and_an_event_a_pod_and_a_few_writes_of_its_own_and_no_read(lahar, admin, view, proxy):
    admin.create(node("a"), queue())
    admin.create_many(each for number in range(GANGS) for each in gang(f"g{number}", SIZE, cpu=1))
    lahar("--controllers=podgroup,queue")
    for number in range(GANGS):
        view.wait_event(f"g{number}", "Scheduled")
    view.wait_caught_up()

    made = Counter(re.sub(r"/g\d(-\d)?\b", "/*", request).rpartition("/default/")[2] for request in proxy.requests)
    assert made["pods/*/binding"] == GANGS * SIZE
    assert made["events"] == GANGS * (SIZE + 1) + len(["the marker's"])
    # A slow bind lets `Inqueue` be written before `Running`, and the two writes may then conflict once.
    assert GANGS <= made["podgroups/*"] <= 3 * GANGS
    assert proxy.count("/pods/") == GANGS * SIZE
    lists = [request for request in proxy.requests if not re.search(f"{WRITES}|watch=true", request)]
    assert len(lists) == len(set(lists))
