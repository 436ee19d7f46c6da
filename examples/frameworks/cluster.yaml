# Two nodes of 8 GPUs, and the queue that the jobs in this folder name.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata: {name: gpu-1}
    status: &machine {allocatable: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8}}
  - {apiVersion: v1, kind: Node, metadata: {name: gpu-2}, status: *machine}
  - {apiVersion: scheduling.volcano.sh/v1beta1, kind: Queue, metadata: {name: research}}
