"""What the table tests share."""

import pytest

from testbed.builders import pod
from tests.scheduler.harness import World
from tests.scheduler.placement.verdicts import placement_config, verdict

WEB, DB = {"app": "web"}, {"app": "db"}


def table(names, cases):
    """Runs the test for each case, under the sentence that is its key."""
    return pytest.mark.parametrize(names, cases.values(), ids=cases)


def scores_of_a_pod(cluster, arguments, **fields):
    """On each node that can take it."""
    tried = pod("tried", **fields)
    return verdict(World(cluster, tried, config=placement_config(arguments)), tried).scores


def expression(key, operator, *values):
    return {"key": key, "operator": operator, "values": list(values)}
