# A configuration for GPU clusters. docs/simulation.md shows what each part is worth.
actions: enqueue, allocate, backfill, reclaim   # reclaim: a team takes its share back from one that borrowed it
tiers:
  - plugins:
      - name: priority
      - name: gang
      - name: conformance
      - name: reservation   # room collects for a large job, and jobs that end in time fill the gap
  - plugins:
      - name: predicates
      - name: proportion
      - name: resource-strategy-fit
        arguments:
          resources:   # pack GPUs, which leaves whole nodes free
            nvidia.com/gpu: {type: MostAllocated}
          sra:   # pods without GPUs prefer nodes without GPUs
            {enable: true, resources: nvidia.com/gpu, weight: 10}
