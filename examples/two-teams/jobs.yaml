# Two whole machines, within the vision team's share.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: detector, namespace: vision}
spec:
  schedulerName: volcano
  queue: vision
  minAvailable: 2
  tasks:
    - name: worker
      replicas: 2
      template:
        spec:
          containers:
            - name: main
              image: example.com/detector:1
              resources:
                requests: {cpu: 32, memory: 256Gi, nvidia.com/gpu: 8}
                limits: {nvidia.com/gpu: 8}
---
# Twelve GPUs, where eight are left: none of its pods starts until all three can.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: transcriber, namespace: speech}
spec:
  schedulerName: volcano
  queue: speech
  minAvailable: 3
  tasks:
    - name: worker
      replicas: 3
      template:
        spec:
          containers:
            - name: main
              image: example.com/transcriber:1
              resources:
                requests: {cpu: 16, memory: 128Gi, nvidia.com/gpu: 4}
                limits: {nvidia.com/gpu: 4}
