# Sixteen machines with eight GPUs each, six without, and three teams.
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-01}, status: &gpu {allocatable: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8}}}
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-02}, status: *gpu}
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-03}, status: *gpu}
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-04}, status: *gpu}
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-05}, status: *gpu}
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-06}, status: *gpu}
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-07}, status: *gpu}
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-08}, status: *gpu}
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-09}, status: *gpu}
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-10}, status: *gpu}
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-11}, status: *gpu}
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-12}, status: *gpu}
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-13}, status: *gpu}
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-14}, status: *gpu}
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-15}, status: *gpu}
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-16}, status: *gpu}
  - {apiVersion: v1, kind: Node, metadata: {name: std-01}, status: &std {allocatable: {cpu: 64, memory: 256Gi}}}
  - {apiVersion: v1, kind: Node, metadata: {name: std-02}, status: *std}
  - {apiVersion: v1, kind: Node, metadata: {name: std-03}, status: *std}
  - {apiVersion: v1, kind: Node, metadata: {name: std-04}, status: *std}
  - {apiVersion: v1, kind: Node, metadata: {name: std-05}, status: *std}
  - {apiVersion: v1, kind: Node, metadata: {name: std-06}, status: *std}
  # These two teams run large gangs, which may have to borrow. Reclaim leaves their jobs alone for the first two hours.
  - apiVersion: scheduling.volcano.sh/v1beta1
    kind: Queue
    metadata: {name: vision, annotations: {lahar.sh/min-runtime: 2h}}
    spec: {weight: 2}
  - apiVersion: scheduling.volcano.sh/v1beta1
    kind: Queue
    metadata: {name: speech, annotations: {lahar.sh/min-runtime: 2h}}
    spec: {weight: 2}
  - {apiVersion: scheduling.volcano.sh/v1beta1, kind: Queue, metadata: {name: search}, spec: {weight: 1}}
