# What is running, cut down from what `kubectl get podgroups,pods,pdb -A -o yaml` gives.
apiVersion: v1
kind: List
items:
  - apiVersion: scheduling.volcano.sh/v1beta1
    kind: PodGroup
    metadata: {name: train, namespace: vision}
    spec: {queue: vision, minMember: 3}
    status: {phase: Running}
  - &train
    apiVersion: v1
    kind: Pod
    metadata: &train-metadata
      name: train-0
      namespace: vision
      labels: {app: train}
      annotations: {scheduling.k8s.io/group-name: train}
      ownerReferences: [{apiVersion: batch/v1, kind: Job, name: train, controller: true}]
    spec: &train-spec
      nodeName: gpu-a1
      schedulerName: volcano
      containers: [{name: main, resources: {limits: {nvidia.com/gpu: 8, cpu: 48, memory: 384Gi}}}]
    status: {phase: Running}
  - {<<: *train, metadata: {<<: *train-metadata, name: train-1}, spec: {<<: *train-spec, nodeName: gpu-a2}}
  - {<<: *train, metadata: {<<: *train-metadata, name: train-2}, spec: {<<: *train-spec, nodeName: gpu-a3}}
  - apiVersion: scheduling.volcano.sh/v1beta1
    kind: PodGroup
    metadata: {name: sweep, namespace: vision}
    spec: {queue: vision, minMember: 1}
    status: {phase: Running}
  - &sweep
    apiVersion: v1
    kind: Pod
    metadata: &sweep-metadata
      name: sweep-0
      namespace: vision
      labels: {app: sweep}
      annotations: {scheduling.k8s.io/group-name: sweep}
      ownerReferences: [{apiVersion: batch/v1, kind: Job, name: sweep, controller: true}]
    spec: &sweep-spec
      nodeName: gpu-a4
      schedulerName: volcano
      containers: [{name: main, resources: {limits: {nvidia.com/gpu: 4, cpu: 16, memory: 128Gi}}}]
    status: {phase: Running}
  - {<<: *sweep, metadata: {<<: *sweep-metadata, name: sweep-1}, spec: {<<: *sweep-spec, nodeName: gpu-a4}}
  - {<<: *sweep, metadata: {<<: *sweep-metadata, name: sweep-2}, spec: {<<: *sweep-spec, nodeName: gpu-b1}}
  - apiVersion: scheduling.volcano.sh/v1beta1
    kind: PodGroup
    metadata: {name: rank, namespace: shop}
    spec: {queue: default, minMember: 1}
    status: {phase: Running}
  - &rank
    apiVersion: v1
    kind: Pod
    metadata: &rank-metadata
      name: rank-0
      namespace: shop
      labels: {app: rank}
      annotations: {scheduling.k8s.io/group-name: rank}
      ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: rank, controller: true}]
    spec: &rank-spec
      nodeName: gpu-b1
      schedulerName: volcano
      containers: [{name: main, resources: {limits: {nvidia.com/gpu: 2, cpu: 8, memory: 64Gi}}}]
    status: {phase: Running}
  - {<<: *rank, metadata: {<<: *rank-metadata, name: rank-1}, spec: {<<: *rank-spec, nodeName: gpu-b2}}
  - apiVersion: policy/v1
    kind: PodDisruptionBudget
    metadata: {name: rank, namespace: shop}
    spec: {minAvailable: 2, selector: {matchLabels: {app: rank}}}
