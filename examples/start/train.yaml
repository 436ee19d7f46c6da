# A Volcano Job of two workers, each with eight H100. They start together or not at all.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: train}
spec:
  tasks:
    - name: worker
      replicas: 2
      template:
        spec:
          restartPolicy: Never
          nodeSelector: {nvidia.com/gpu.product: NVIDIA-H100}
          containers:
            - name: main
              image: busybox
              command: [sleep, "1800"]
              resources:
                limits: {nvidia.com/gpu: 8}
