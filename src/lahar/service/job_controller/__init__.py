"""`lahar controller`, which runs Volcano Jobs: it makes their pods and PodGroups, and carries out their policies.

A controller that reacts to events loses those that happen while it is down. So this one only compares states. For one
job at a time, `lifecycle.py` looks at the job, its pods and its group, and says what the status is now and which pods
are missing or must go. It does no I/O. `controller.py` stores that status first, and `writer.py` then acts on it.

Two things therefore always hold. Whatever a decision depends on is stored on the cluster, so the process may be killed
at any moment. And no object is changed or deleted unless the job's UID is in its owner reference.
"""
