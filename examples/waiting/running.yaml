# Two jobs hold 12 of its GPUs, and say how long they will run.
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata:
  name: pretrain
  namespace: speech
  creationTimestamp: 2025-12-31T03:00:00Z
  annotations: {lahar.sh/runtime: 36h}
spec: {queue: speech, minMember: 1, minResources: {nvidia.com/gpu: 8}}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  name: pretrain-0
  namespace: speech
  annotations: {scheduling.k8s.io/group-name: pretrain}
spec:
  schedulerName: volcano
  nodeName: gpu-1
  containers: [{name: main, resources: {limits: {nvidia.com/gpu: 8}}}]
status: {phase: Running, startTime: 2025-12-31T03:00:00Z}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata:
  name: align
  namespace: speech
  creationTimestamp: 2026-01-01T09:30:00Z
  annotations: {lahar.sh/runtime: 4h}
spec: {queue: speech, minMember: 1, minResources: {nvidia.com/gpu: 4}}
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata:
  name: align-0
  namespace: speech
  annotations: {scheduling.k8s.io/group-name: align}
spec:
  schedulerName: volcano
  nodeName: gpu-2
  containers: [{name: main, resources: {limits: {nvidia.com/gpu: 4}}}]
status: {phase: Running, startTime: 2026-01-01T09:30:00Z}
