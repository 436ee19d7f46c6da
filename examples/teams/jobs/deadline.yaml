# Vision has an urgent job of 8 H100.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: deadline, namespace: vision}
spec:
  queue: vision
  priorityClassName: urgent
  tasks:
    - name: worker
      replicas: 1
      template:
        spec:
          nodeSelector: {nvidia.com/gpu.product: NVIDIA-H100}
          containers: [{name: main, image: busybox, resources: {limits: {cpu: 4, nvidia.com/gpu: 8}}}]
