# A Kubernetes Job of three pods, each with four GPUs of any model. The annotation makes them a gang.
apiVersion: batch/v1
kind: Job
metadata:
  name: tune
  annotations: {scheduling.volcano.sh/group-min-member: "3"}
spec:
  parallelism: 3
  completions: 3
  template:
    spec:
      schedulerName: volcano
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "5"]
          resources:
            limits: {nvidia.com/gpu: 4}
