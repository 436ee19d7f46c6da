actions: enqueue, allocate, reclaim, backfill
tiers:
  - plugins:
      - name: priority
      - name: gang
        enableReclaimable: false
      - name: conformance
      - name: pdb
  - plugins:
      - name: predicates
      - name: capacity
        enableHierarchy: true
      - name: nodeorder
