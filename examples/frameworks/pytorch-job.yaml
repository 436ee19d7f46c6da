apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {name: train}
spec:
  runPolicy:
    schedulingPolicy: {queue: research}
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      template: &pod
        spec:
          containers: [{name: pytorch, image: train, resources: {limits: {nvidia.com/gpu: 8}}}]
    Worker: {replicas: 1, template: *pod}
