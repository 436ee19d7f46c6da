# 32 H100 and 16 L4. NVIDIA's GPU Feature Discovery writes these labels.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata: {name: h100-1, labels: &h100 {nvidia.com/gpu.product: NVIDIA-H100}}
    status: &machine {allocatable: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8}}
  - {apiVersion: v1, kind: Node, metadata: {name: h100-2, labels: *h100}, status: *machine}
  - {apiVersion: v1, kind: Node, metadata: {name: h100-3, labels: *h100}, status: *machine}
  - {apiVersion: v1, kind: Node, metadata: {name: h100-4, labels: *h100}, status: *machine}
  - {apiVersion: v1, kind: Node, metadata: {name: l4-1, labels: &l4 {nvidia.com/gpu.product: NVIDIA-L4}}, status: *machine}
  - {apiVersion: v1, kind: Node, metadata: {name: l4-2, labels: *l4}, status: *machine}
