# Four machines with eight GPUs each. One is cordoned for repair.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata: {name: gpu-1}
    status: &machine
      allocatable: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8, pods: 110}
  - apiVersion: v1
    kind: Node
    metadata: {name: gpu-2}
    status: *machine
  - apiVersion: v1
    kind: Node
    metadata: {name: gpu-3}
    status: *machine
  - apiVersion: v1
    kind: Node
    metadata: {name: gpu-4}
    spec: {unschedulable: true}
    status: *machine
