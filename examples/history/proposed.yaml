# The team vision may hold 16 GPUs.
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: vision}
spec:
  capability: {nvidia.com/gpu: 16}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: speech}
spec:
  capability: {nvidia.com/gpu: 24}
