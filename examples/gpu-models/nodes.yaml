# Sixteen H100 and eight L4. NVIDIA's GPU Feature Discovery writes these labels.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata: {name: h100-1, labels: &h100 {nvidia.com/gpu.product: NVIDIA-H100}}
    status: &machine {allocatable: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8}}
  - {apiVersion: v1, kind: Node, metadata: {name: h100-2, labels: *h100}, status: *machine}
  - {apiVersion: v1, kind: Node, metadata: {name: l4-1, labels: {nvidia.com/gpu.product: NVIDIA-L4}}, status: *machine}
