"""Persistent volumes: what each claim asks of a node, and what the pods on a node have been given."""
