# Speech needs its 8 H100.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: transcribe, namespace: speech}
spec:
  queue: speech
  tasks:
    - name: worker
      replicas: 1
      template:
        spec:
          nodeSelector: {nvidia.com/gpu.product: NVIDIA-H100}
          containers: [{name: main, image: busybox, resources: {limits: {cpu: 4, nvidia.com/gpu: 8}}}]
