"""What the tests beside Volcano have in common."""

CONFIGURATION = """
actions: enqueue, allocate, preempt, backfill
tiers:
  - plugins: [{name: priority}, {name: gang, enablePreemptable: false}, {name: conformance}]
  - plugins:
      - {name: overcommit}
      - {name: drf, enablePreemptable: false}
      - {name: predicates}
      - {name: proportion}
      - {name: nodeorder}
      - {name: binpack}
"""
"""The plugins of Volcano's chart, with `preempt` among the actions."""


def names(group, size):
    return [f"{group}-{i}" for i in range(size)]
