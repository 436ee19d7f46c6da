"""The limits on what Lahar takes in. Each is well above real use, and docs/limits.md shows its docstring."""

_MIB, _GIB = 2**20, 2**30

# Files, in bytes
JSON_BYTES = 4 * _GIB
"""The size of a file or a pipe of JSON. A pipe of more than 64 MiB passes through a temporary file."""
YAML_BYTES = 512 * _MIB
"""The size of a file or a pipe of YAML. Dump a large cluster with `-o json`."""
UNPACKED_BYTES = 256 * _MIB
"""The size of gzipped manifests, unpacked. Pipe larger ones through `zcat`."""
CONFIGURATION_FILE_BYTES = 16 * _MIB
"""The size of a configuration file. This leaves room for all of Volcano's installer, which contains one too."""
TRACE_BYTES = 128 * _MIB
"""The size of a trace, unpacked."""

# Documents
NESTING = 200
"""Levels of nesting. JSON of more than 1 MiB may go on for as far as Python can follow."""
ALIASED_VALUES = 5_000_000
"""Keys and values that the aliases of one YAML file expand to. Text counts once more for each 64 characters."""
CONFIGURATION_CHARACTERS = 100_000
"""Characters in a configuration's keys and values, with its aliases expanded."""

# Values
NAME_CHARACTERS = 253
"""Characters in a name."""
NUMBER_CHARACTERS = 100
"""Characters in a quantity or a duration."""
COUNT = 2**31 - 1
"""A count, such as `replicas` or `minMember`."""
AMOUNT = 2**63 - 1
"""An amount, in bytes, devices or thousandths of a CPU. A larger one counts as this, and sums do not overflow."""
DURATION_HOURS = 2_562_047
"""Hours in a duration, as in Go. In an argument or an annotation, a longer one is ignored like any bad value."""

# Objects
CREATED_OBJECTS = 500_000
"""Pods and PVCs that a plan makes for all workloads together."""
CREATED_BYTES = 512 * _MIB
"""The size of their templates, each times its replicas. Only the fields that Lahar reads count."""
JOB_PODS = 20_000
"""Pods of one Volcano Job, since each step of `lahar controller` goes through them all.

Past it, the job waits and says why.
"""
JOB_PARTS = 256
"""Tasks of such a job, and volumes, since each adds to every container.

A list of policies may have 32. Past it, the job waits and says why.
"""
JOB_CONTAINERS = 64
"""Containers of such a task. Past it, the job waits and says why."""
DEMANDS = 1000
"""Resources, host ports and placement rules of a pod or a group, since each is checked against every node.

Past it, the job waits and says why. A rule's values do not count, so name many nodes in one `In`.
"""
QUEUE_DEPTH = 64
"""Queues above a queue. Past it, the queue's jobs wait and say why. A longer `volcano.sh/hierarchy` is cut short."""
JOB_PRIORITIES_CHARACTERS = 100_000
"""Characters that `lahar priority` stores on the root queue. That is enough for about 700 unfinished jobs."""
TIERS = 64
"""Tiers that HyperNodes use. Those of higher tiers are left out."""
PATTERN_INSTRUCTIONS = 2000
"""RE2 instructions in a pattern.

A list of a few hundred names fits, and `.{1000}` does not. A HyperNode's member with a larger one is left out.
"""
SELECTOR_BYTES = 10 * 1024
"""Bytes in a device selector, as in the API server. Past it, the job waits and says why."""
SELECTOR_STEPS = 100_000
"""Steps that such a selector could take for one device at worst.

An ordinary one takes a few hundred. Past it, the job waits and says why.
"""
SELECTOR_TOTAL_STEPS = 20_000_000
"""The same for all devices together. Those that agree in all that the selector reads count as one."""
CLAIM_EVALUATIONS = 50_000
"""Evaluations of one claim's selectors, or two for each device if that is more. Past it, the job waits and says why."""

# Traces
TRACE_LINES = 1_000_000
"""Lines of a trace."""
TRACE_LINE_BYTES = 10_000
"""Bytes in a line of a trace."""
TRACE_PODS = 5_000_000
"""Pods of a trace."""
TRACE_JOB_PODS = 100_000
"""Pods of one job of a trace."""
TRACE_QUEUES = 1000
"""Queues of a trace, and priorities."""
TRACE_YEARS = 100
"""Years in a trace's times."""
ADDED_NODES = 100_000
"""Nodes that `--nodes` adds."""
ADDED_CARDS = 128
"""GPUs of such a node, if it shares them as vGPU cards."""


def describe_bytes(limit: int) -> str:
    return f"{limit // _GIB} GiB" if limit >= _GIB else f"{limit // _MIB} MiB"
