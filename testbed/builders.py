"""The builders of `lahar.testing`, and more of their kind."""

from lahar.testing.builders import (
    GPU as GPU,
    HOSTNAME as HOSTNAME,
    SCHEDULING as SCHEDULING,
    gang as gang,
    group as group,
    manifest as manifest,
    node as node,
    pod as pod,
    priority_class as priority_class,
    quantities as quantities,
    queue as queue,
)

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"

CONTROLLED = {
    "ownerReferences": [
        {"apiVersion": "example.com/v1", "kind": "Trainer", "name": "t", "uid": "t", "controller": True}
    ]
}
"""The `meta` of a pod that a controller would replace. Only such a pod is released with its gang, or moved."""


def namespace(name, **labels):
    return manifest("v1", "Namespace", name, labels)


def quota(hard, used=None, *, name="limit", namespace="default"):
    """Builds a ResourceQuota. Without `used` it has no status, as in a file."""
    status = {} if used is None else {"hard": quantities(**hard), "used": quantities(**used)}
    spec, meta = {"hard": quantities(**hard)}, {"namespace": namespace}
    return manifest("v1", "ResourceQuota", name, meta=meta, spec=spec, status=status)


def unreadable_queue(name):
    """Builds a queue with a negative amount in its status, the only place where the CRD lets one in."""
    return queue(name) | {"status": {"allocated": {"cpu": "-1"}}}


def hypernode(name, tier, *, nodes=(), children=(), pattern=None, labels=None, **spec):
    selectors = [{"exactMatch": {"name": each}} for each in nodes]
    selectors += [{"regexMatch": {"pattern": pattern}}] if pattern else []
    selectors += [] if labels is None else [{"labelMatch": {"matchLabels": labels}}]
    members = [{"type": "Node", "selector": selector} for selector in selectors]
    members += [{"type": "HyperNode", "selector": {"exactMatch": {"name": each}}} for each in children]
    return manifest("topology.volcano.sh/v1alpha1", "HyperNode", name, spec={"tier": tier, "members": members} | spec)


def within(tier):
    """Builds a `networkTopology`, which is hard for a tier's number or name, and soft for None."""
    limit = {"highestTierName" if isinstance(tier, str) else "highestTierAllowed": tier}
    return {"networkTopology": {"mode": "soft"} if tier is None else {"mode": "hard"} | limit}


def pod_term(topology_key=HOSTNAME, **labels):
    return {"topologyKey": topology_key, "labelSelector": {"matchLabels": labels}}


def near(*terms):
    return {"affinity": {"podAffinity": {REQUIRED: list(terms)}}}


def apart(*terms):
    return {"affinity": {"podAntiAffinity": {REQUIRED: list(terms)}}}


def spread(topology_key, max_skew=1, when="DoNotSchedule", **labels):
    constraint = pod_term(topology_key, **labels) | {"maxSkew": max_skew, "whenUnsatisfiable": when}
    return {"topologySpreadConstraints": [constraint]}


def crd(api_version, kind, *, plural=None, scope="Namespaced"):
    """Builds a CRD that accepts any content, for a kind whose own controller does not run."""
    api_group, version = api_version.split("/")
    plural, schema = plural or f"{kind.lower()}s", {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{api_group}"},
        "spec": {
            "group": api_group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}],
        },
    }
