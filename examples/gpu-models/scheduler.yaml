actions: enqueue, allocate, backfill, reclaim
tiers:
  - plugins: [{name: priority}, {name: gang}, {name: conformance}]
  - plugins: [{name: predicates}, {name: capacity}, {name: binpack}]
