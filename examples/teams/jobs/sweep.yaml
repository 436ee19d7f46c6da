# Vision would like all 32 H100, and can work with 8.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: sweep, namespace: vision}
spec:
  queue: vision
  minAvailable: 1
  tasks:
    - name: worker
      replicas: 4
      minAvailable: 1
      template:
        spec:
          nodeSelector: {nvidia.com/gpu.product: NVIDIA-H100}
          containers: [{name: main, image: busybox, resources: {limits: {cpu: 4, nvidia.com/gpu: 8}}}]
