# Within its queue's share, part of which vision has borrowed.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: transcriber, namespace: speech}
spec:
  schedulerName: volcano
  queue: speech
  tasks:
    - name: worker
      replicas: 2
      template: {spec: {containers: [{name: main, resources: {limits: {nvidia.com/gpu: 8, cpu: 32, memory: 256Gi}}}]}}
---
# Beyond its queue's share, and the cluster is nearly full.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: segmenter, namespace: vision}
spec:
  schedulerName: volcano
  queue: vision
  tasks:
    - name: worker
      replicas: 2
      template: {spec: {containers: [{name: main, resources: {limits: {nvidia.com/gpu: 8, cpu: 32, memory: 256Gi}}}]}}
---
# Needs no GPU.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: clicks, namespace: shop}
spec:
  schedulerName: volcano
  queue: default
  tasks:
    - name: worker
      replicas: 5
      template: {spec: {containers: [{name: main, resources: {limits: {cpu: 40, memory: 128Gi}}}]}}
