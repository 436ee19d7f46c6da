apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: train}
spec:
  queue: research
  plugins: {pytorch: []}   # sets MASTER_ADDR, RANK and WORLD_SIZE
  policies:
    - {event: PodFailed, action: RestartJob}
    - {event: PodEvicted, action: RestartJob}
  tasks:
    - name: master
      replicas: 1
      template: &pod
        spec:
          restartPolicy: Never
          containers: [{name: main, image: train, resources: {limits: {nvidia.com/gpu: 8}}}]
    - {name: worker, replicas: 1, template: *pod}
