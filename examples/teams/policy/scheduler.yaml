actions: enqueue, allocate, preempt, reclaim, backfill
tiers:
  - plugins:
      - name: priority      # higher priority goes first, and may preempt in its own queue
      - name: fairshare     # then the user who has used least lately
      - name: gang
        enablePreemptable: false   # without this, preempt never takes a whole gang
      - name: conformance
      - name: pdb           # disruption budgets are respected
      - name: reservation   # small jobs cannot keep a large one out
  - plugins:
      - name: predicates
      - name: capacity      # each queue's share is its `deserved`
        enableHierarchy: true
      - name: binpack       # fill nodes, so that whole ones stay free
        arguments: {binpack.resources: nvidia.com/gpu}
