# The sweep as `kubectl get podgroups,pods -o yaml` would show it, cut down. It has run on 24 H100 since 09:00.
apiVersion: v1
kind: List
items:
  - apiVersion: scheduling.volcano.sh/v1beta1
    kind: PodGroup
    metadata: {name: sweep, namespace: vision}
    spec: {queue: vision, minMember: 1}
    status: {phase: Running}
  - &pod
    apiVersion: v1
    kind: Pod
    metadata: &metadata
      name: sweep-worker-0
      namespace: vision
      annotations: {scheduling.k8s.io/group-name: sweep}
    spec: &spec
      nodeName: h100-1
      schedulerName: volcano
      containers: [{name: main, resources: {limits: {cpu: 4, nvidia.com/gpu: 8}}}]
    status: {phase: Running, startTime: 2026-01-01T09:00:00Z}
  - {<<: *pod, metadata: {<<: *metadata, name: sweep-worker-1}, spec: {<<: *spec, nodeName: h100-2}}
  - {<<: *pod, metadata: {<<: *metadata, name: sweep-worker-2}, spec: {<<: *spec, nodeName: h100-3}}
