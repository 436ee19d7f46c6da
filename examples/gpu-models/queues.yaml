apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: production}
spec:
  guarantee: {resource: {gpu.lahar.sh/NVIDIA-H100: 8}}
  deserved: {gpu.lahar.sh/NVIDIA-H100: 12, gpu.lahar.sh/NVIDIA-L4: 0}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: research}
spec:
  deserved: {gpu.lahar.sh/NVIDIA-H100: 4, gpu.lahar.sh/NVIDIA-L4: 8}
  capability: {gpu.lahar.sh/NVIDIA-H100: 6}
