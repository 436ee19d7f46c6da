# Two racks of four GPU machines, and four machines without GPUs.
apiVersion: v1
kind: List
items:
  - &gpu
    apiVersion: v1
    kind: Node
    metadata: {name: gpu-a1, labels: {rack: a}}
    status: {allocatable: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8}}
  - {<<: *gpu, metadata: {name: gpu-a2, labels: {rack: a}}}
  - {<<: *gpu, metadata: {name: gpu-a3, labels: {rack: a}}}
  - {<<: *gpu, metadata: {name: gpu-a4, labels: {rack: a}}}
  - {<<: *gpu, metadata: {name: gpu-b1, labels: {rack: b}}}
  - {<<: *gpu, metadata: {name: gpu-b2, labels: {rack: b}}}
  - {<<: *gpu, metadata: {name: gpu-b3, labels: {rack: b}}}
  - {<<: *gpu, metadata: {name: gpu-b4, labels: {rack: b}}, spec: {unschedulable: true}}
  - &cpu
    apiVersion: v1
    kind: Node
    metadata: {name: cpu-1}
    status: {allocatable: {cpu: 96, memory: 384Gi}}
  - {<<: *cpu, metadata: {name: cpu-2}}
  - {<<: *cpu, metadata: {name: cpu-3}}
  - {<<: *cpu, metadata: {name: cpu-4}}
