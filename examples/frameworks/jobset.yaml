apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: train
  annotations: {scheduling.volcano.sh/queue-name: research}
spec:
  replicatedJobs:
    - name: worker
      replicas: 2
      template:
        spec:
          template:
            spec:
              schedulerName: volcano
              restartPolicy: Never
              containers: [{name: main, image: train, resources: {limits: {nvidia.com/gpu: 8}}}]
