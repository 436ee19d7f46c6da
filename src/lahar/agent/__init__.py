"""`lahar agent`, the process that runs on each node and evicts pods when memory, CPU or disk really run short.

This package is the I/O around the rules in `lahar.pressure`. It samples the kernel and the kubelet, hands each sample
to the judge, and carries out the verdict as evictions, taints and Events. It must work while the scheduler is down, and
be cheap on thousands of nodes. So it loads neither the scheduler nor NumPy, and while its node is calm it asks nothing
of the API server but two watches. Start reading at `agent.py`.
"""
