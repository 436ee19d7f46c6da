# A student names vision's queue, and then no queue at all.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: foreign, namespace: students}
spec:
  queue: vision
  tasks:
    - name: worker
      replicas: 1
      template:
        spec:
          containers: [{name: main, image: busybox, resources: {limits: {cpu: 4, nvidia.com/gpu: 8}}}]
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: nameless, namespace: students}
spec:
  tasks:
    - name: worker
      replicas: 1
      template:
        spec:
          containers: [{name: main, image: busybox, resources: {limits: {cpu: 4, nvidia.com/gpu: 8}}}]
