apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: serve
  annotations: {scheduling.volcano.sh/queue-name: research}
spec:
  replicas: 1
  leaderWorkerTemplate:
    size: 2   # the leader and one worker
    workerTemplate:
      spec:
        schedulerName: volcano
        containers: [{name: main, image: serve, resources: {limits: {nvidia.com/gpu: 8}}}]
