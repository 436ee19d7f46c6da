"""Kubernetes' own placement rules, which `predicates` offers as filters and `nodeorder` as scores.

Each answers for many nodes at once, as an array. It must give the answer that kube-scheduler gives, down to how a score
is rounded, since that decides between nodes that are nearly equal.
"""
