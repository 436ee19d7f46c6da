apiVersion: trainer.kubeflow.org/v1alpha1
kind: ClusterTrainingRuntime
metadata: {name: torch-gang}
spec:
  mlPolicy: {torch: {}}
  podGroupPolicy: {volcano: {}}
  template:
    metadata:
      annotations: {scheduling.volcano.sh/queue-name: research}
    spec:
      replicatedJobs:
        - name: node
          template:
            metadata:
              labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}
            spec:
              template:
                spec:
                  schedulerName: volcano
                  containers: [{name: node, image: train}]
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata: {name: train}
spec:
  runtimeRef: {name: torch-gang}
  trainer:
    numNodes: 2
    resourcesPerNode: {limits: {nvidia.com/gpu: 8}}
