# Two more wait, the older one first.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: distill, namespace: speech, creationTimestamp: 2025-12-31T08:00:00Z}
spec:
  queue: speech
  runningEstimate: 6h
  tasks:
    - name: worker
      replicas: 1
      template:
        spec:
          containers:
            - name: main
              resources:
                requests: {nvidia.com/gpu: 8}
                limits: {nvidia.com/gpu: 8}
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: transcriber, namespace: speech, creationTimestamp: 2025-12-31T10:00:00Z}
spec:
  queue: speech
  runningEstimate: 12h
  tasks:
    - name: worker
      replicas: 2
      template:
        spec:
          containers:
            - name: main
              resources:
                requests: {nvidia.com/gpu: 4}
                limits: {nvidia.com/gpu: 4}
