"""Into how many pods a job's `minResources` may be divided, while it has no pods to go by."""

from lahar.cluster import Job


def likely_pod_counts(job: Job) -> tuple[int, ...]:
    """`minMember`, and a smaller number too if there is a sign that the pods are not all alike.

    A launcher beside two workers of 8 GPUs is not three pods of over 5 GPUs, which two nodes would not hold.
    """
    members, by_role = max(job.spec.min_member, 1), job.spec.min_task_member
    if len(by_role) > 1 and 0 < (workers := max(by_role.values())) < members:
        return (members, workers)
    # Devices, whose names have a slash, come only in whole numbers.
    is_uneven = any(amount % members for name, amount in (job.min_resources or {}).items() if "/" in name)
    return (members, members - 1) if is_uneven else (members,)
