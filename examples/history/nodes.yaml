# Two racks of two nodes each, tainted as GPU nodes usually are.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata: {name: a-1, labels: &a {nvidia.com/gpu.product: NVIDIA-A100-SXM4-80GB, example.com/rack: a}}
    spec: &tainted {taints: [{key: nvidia.com/gpu, value: present, effect: NoSchedule}]}
    status: &machine {allocatable: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8}}
  - {apiVersion: v1, kind: Node, metadata: {name: a-2, labels: *a}, spec: *tainted, status: *machine}
  - apiVersion: v1
    kind: Node
    metadata: {name: b-1, labels: &b {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3, example.com/rack: b}}
    spec: *tainted
    status: *machine
  - {apiVersion: v1, kind: Node, metadata: {name: b-2, labels: *b}, spec: *tainted, status: *machine}
  - apiVersion: topology.volcano.sh/v1alpha1
    kind: HyperNode
    metadata: {name: rack-a}
    spec: {tier: 1, members: [{type: Node, selector: {labelMatch: {matchLabels: {example.com/rack: a}}}}]}
  - apiVersion: topology.volcano.sh/v1alpha1
    kind: HyperNode
    metadata: {name: rack-b}
    spec: {tier: 1, members: [{type: Node, selector: {labelMatch: {matchLabels: {example.com/rack: b}}}}]}
