apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  name: train
  annotations: {scheduling.volcano.sh/queue-name: research}
spec: {minMember: 2}
---
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: train}
    spec:
      schedulerName: volcano
      restartPolicy: Never
      containers: [{name: main, image: train, resources: {limits: {nvidia.com/gpu: 8}}}]
