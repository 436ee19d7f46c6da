# Four machines with eight GPUs each. The speech team may use 16 of them.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata: {name: gpu-1}
    status: &machine
      allocatable: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8, pods: 110}
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-2}, status: *machine}
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-3}, status: *machine}
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-4}, status: *machine}
  - apiVersion: scheduling.volcano.sh/v1beta1
    kind: Queue
    metadata: {name: speech}
    spec:
      capability: {nvidia.com/gpu: 16}
