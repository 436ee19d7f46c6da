# Two machines whose GPUs a DRA driver publishes: four H100 on one, and two L4 on the other.
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Node, metadata: {name: large}, status: &machine {allocatable: {cpu: 64, memory: 512Gi}}}
  - {apiVersion: v1, kind: Node, metadata: {name: small}, status: *machine}
  - apiVersion: resource.k8s.io/v1
    kind: ResourceSlice
    metadata: {name: large-gpus}
    spec:
      driver: gpu.nvidia.com
      nodeName: large
      pool: {name: large, generation: 1, resourceSliceCount: 1}
      devices:
        - {name: gpu-0, attributes: &h100 {productName: {string: NVIDIA H100 80GB HBM3}}}
        - {name: gpu-1, attributes: *h100}
        - {name: gpu-2, attributes: *h100}
        - {name: gpu-3, attributes: *h100}
  - apiVersion: resource.k8s.io/v1
    kind: ResourceSlice
    metadata: {name: small-gpus}
    spec:
      driver: gpu.nvidia.com
      nodeName: small
      pool: {name: small, generation: 1, resourceSliceCount: 1}
      devices:
        - {name: gpu-0, attributes: &l4 {productName: {string: NVIDIA L4}}}
        - {name: gpu-1, attributes: *l4}
---
# Every GPU is of this class, which also serves the pods that ask for nvidia.com/gpu.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.nvidia.com}
spec:
  extendedResourceName: nvidia.com/gpu
  selectors:
    - cel: {expression: device.driver == 'gpu.nvidia.com'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: h100}
spec:
  selectors:
    - cel: {expression: device.driver == 'gpu.nvidia.com'}
    - cel: {expression: "device.attributes['gpu.nvidia.com'].productName.contains('H100')"}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: students}
spec:
  capability: {deviceclass/h100: 1}
