"""What selects what: labels, nodes, taints and other pods."""

from testbed.builders import REQUIRED
from tests.scheduler.placement.reference.state import dig, labels, name, namespace

NOT_READY = {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}


def holds(expression, subject):
    value, values = subject.get(expression["key"]), expression.get("values", [])
    match expression["operator"]:
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
        case "Gt":
            return (value or "").isdigit() and int(value) > int(values[0])
        case "Lt":
            return (value or "").isdigit() and int(value) < int(values[0])


def selects(selector, subject):
    """An absent selector selects nothing, and an empty one everything."""
    return (
        selector is not None
        and selector.get("matchLabels", {}).items() <= subject.items()
        and all(holds(each, subject) for each in dig(selector, "matchExpressions"))
    )


def node_term_selects(term, node):
    answers = [holds(each, labels(node)) for each in dig(term, "matchExpressions")]
    answers += [holds(each, {"metadata.name": name(node)}) for each in dig(term, "matchFields")]
    return bool(answers) and all(answers)


def wants_node(pod, node):
    terms = dig(pod, "spec", "affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms")
    return pod["spec"].get("nodeSelector", {}).items() <= labels(node).items() and (
        not terms or any(node_term_selects(term, node) for term in terms)
    )


def tolerates(pod, taint):
    return any(
        each.get("effect", "") in ("", taint["effect"])
        and each.get("key", "") in ("", taint["key"])
        and (each.get("operator") == "Exists" or each.get("value", "") == taint.get("value", ""))
        for each in dig(pod, "spec", "tolerations")
    )


def untolerated(pod, node, *effects):
    ready = any(each["type"] == "Ready" and each["status"] == "True" for each in node["status"]["conditions"])
    taints = dig(node, "spec", "taints") + ([] if ready else [NOT_READY])
    return [taint for taint in taints if taint["effect"] in effects and not tolerates(pod, taint)]


def full_selector(term, owner):
    """The selector of a term or a spread constraint, narrowed by the owner's own values for the keys it lists."""
    if (selector := term.get("labelSelector")) is None:
        return None
    own = [
        {"key": key, "operator": operator, "values": [labels(owner)[key]]}
        for field, operator in [("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")]
        for key in dig(term, field)
        if key in labels(owner)
    ]
    return selector | {"matchExpressions": dig(selector, "matchExpressions") + own}


def term_selects(term, owner, other, state):
    listed, by_label = dig(term, "namespaces"), term.get("namespaceSelector")
    if not listed and by_label is None:
        listed = [namespace(owner)]
    in_scope = namespace(other) in listed or selects(by_label, state.namespace_labels(namespace(other)))
    return in_scope and selects(full_selector(term, owner), labels(other))
