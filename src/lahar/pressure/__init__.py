"""The node agent's rules: when a node is under pressure, and which pod should be evicted for it.

The kubelet and the kernel act only when a node has all but run out, and they know nothing of batch pods or gangs. These
rules act earlier. Plugins say which thresholds a sample meets, and the judge times them, taints the node and chooses
one victim at a time. Blame follows only from what a pod uses and what it requested, so nothing that a tenant writes on
its own pods can move an eviction onto a neighbour.

The rules do no I/O and read no clock: `lahar.agent` brings them samples and carries out their verdicts. Start reading
at `judge.py`.
"""
