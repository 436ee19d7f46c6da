"""The limits on what Lahar takes in. Each is well above real use, and docs/limits.md says what happens past it."""

_MIB, _GIB = 2**20, 2**30

# Files, in bytes
JSON_BYTES = 4 * _GIB
YAML_BYTES = 512 * _MIB
UNPACKED_BYTES = 256 * _MIB
CONFIGURATION_FILE_BYTES = 16 * _MIB
"""This leaves room for all of Volcano's installer, which contains a configuration too."""
TRACE_BYTES = 128 * _MIB

# Documents
NESTING = 200
ALIASED_VALUES = 5_000_000
CONFIGURATION_CHARACTERS = 100_000

# Values
NAME_CHARACTERS = 253
NUMBER_CHARACTERS = 100
"""The longest that a quantity or a duration may be written."""
COUNT = 2**31 - 1
AMOUNT = 2**63 - 1
DURATION_HOURS = 2_562_047
"""This is Go's limit, about 292 years."""

# Objects
CREATED_OBJECTS = 500_000
CREATED_BYTES = 512 * _MIB
JOB_PODS = 20_000
"""`lahar controller` runs no larger Volcano Job, since it goes through all of a job's pods in each step."""
JOB_PARTS = 256
"""Such a job may have so many tasks, and as many volumes. Each adds to every container of every pod."""
JOB_CONTAINERS = 64
DEMANDS = 1000
"""The most resources and rules about nodes that one pod or group may have. Each is checked against every node."""
QUEUE_DEPTH = 64
TIERS = 64
PATTERN_INSTRUCTIONS = 2000
"""The size of a compiled regular expression. A list of a few hundred names fits, and `.{1000}` does not."""
SELECTOR_BYTES = 10 * 1024
"""This is the API server's limit on the CEL expression of a device selector."""
SELECTOR_STEPS = 100_000
"""The most that such an expression could cost for one device. An ordinary one takes a few hundred steps."""
SELECTOR_TOTAL_STEPS = 20_000_000
"""The same for all devices together. Those that agree in all that the expression reads count as one."""
CLAIM_EVALUATIONS = 50_000
"""One claim's selectors may be evaluated so many times in all, or twice for each device if that is more."""

# Traces
TRACE_LINES = 1_000_000
TRACE_LINE_BYTES = 10_000
TRACE_PODS = 5_000_000
TRACE_JOB_PODS = 100_000
TRACE_QUEUES = 1000
"""A trace may have this many queues, and as many priorities."""
TRACE_YEARS = 100
ADDED_NODES = 100_000
ADDED_CARDS = 128


def describe_bytes(limit: int) -> str:
    return f"{limit // _GIB} GiB" if limit >= _GIB else f"{limit // _MIB} MiB"
