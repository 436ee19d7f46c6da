apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: production
  annotations: {lahar.sh/namespaces: production}
spec:
  deserved: {gpu.lahar.sh/NVIDIA-H100: 8}
  guarantee: {resource: {gpu.lahar.sh/NVIDIA-H100: 8}}   # never lent
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: research
  annotations: {lahar.sh/min-runtime: 1h}   # holds for vision and speech
spec:
  deserved: {gpu.lahar.sh/NVIDIA-H100: 24, gpu.lahar.sh/NVIDIA-L4: 8}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: vision
  annotations: {lahar.sh/namespaces: vision}
spec:
  parent: research
  deserved: {gpu.lahar.sh/NVIDIA-H100: 16, gpu.lahar.sh/NVIDIA-L4: 4}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: speech
  annotations: {lahar.sh/namespaces: speech}
spec:
  parent: research
  deserved: {gpu.lahar.sh/NVIDIA-H100: 8, gpu.lahar.sh/NVIDIA-L4: 4}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: students
  annotations:
    lahar.sh/namespaces: students
    lahar.sh/max-per-user: nvidia.com/gpu=4
    lahar.sh/default-runtime: 4h
    lahar.sh/max-runtime: 1d
spec:
  deserved: {gpu.lahar.sh/NVIDIA-L4: 8}
  capability: {gpu.lahar.sh/NVIDIA-H100: 0}   # a hard limit
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: default}   # jobs that name no queue
spec:
  capability: {nvidia.com/gpu: 0}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: urgent}
value: 1000
