# This job takes any twelve GPUs.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: sweep}
spec:
  queue: research
  tasks:
    - name: worker
      replicas: 3
      template:
        spec:
          containers: [{name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 4}}}]
---
# This one needs H100. Twelve are idle, but its queue may have only two more.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: tuning}
spec:
  queue: research
  tasks:
    - name: worker
      replicas: 1
      template:
        spec:
          nodeSelector: {nvidia.com/gpu.product: NVIDIA-H100}
          containers: [{name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 4}}}]
