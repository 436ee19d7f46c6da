"""Provides what the scheduler and the node agent both need in order to run as daemons.

The API server can be slow, refuse a request or lose its answer, and a daemon must go on regardless. This package has
the work queue that retries writes, Events, the executor of evictions, the log, and the endpoints for metrics and
health. It knows only objects and the API, and nothing of scheduling, so the agent can use it without loading the
scheduler.
"""
