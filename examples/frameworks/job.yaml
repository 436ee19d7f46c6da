apiVersion: batch/v1
kind: Job
metadata:
  name: train
  annotations:
    scheduling.volcano.sh/queue-name: research
    scheduling.volcano.sh/group-min-member: "2"
spec:
  parallelism: 2
  completions: 2
  podFailurePolicy:   # an eviction does not count against backoffLimit
    rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]
  template:
    spec:
      schedulerName: volcano
      restartPolicy: Never
      containers: [{name: main, image: train, resources: {limits: {nvidia.com/gpu: 8}}}]
