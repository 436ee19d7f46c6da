"""Makes of the manifests what a cluster would, had they been submitted to it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cache, partial

from msgspec.structs import replace

from lahar.manifests.budgets import DisruptionController
from lahar.manifests.claims import complete_claims
from lahar.manifests.controllers import Controllers, left_to
from lahar.manifests.defaults import SYSTEM_CLASSES, Priorities, default_node, default_pod_spec
from lahar.manifests.names import some_of, title
from lahar.manifests.overlay import laid_over
from lahar.manifests.platform_labels import missing_platform_labels
from lahar.manifests.reader import Manifests
from lahar.manifests.store import Store
from lahar.objects import Metadata, Node, Object, Pod, PodDisruptionBudget, PodGroup, PriorityClass, Queue, Unreadable


def complete(
    manifests: Manifests,
    live: Iterable[Object | Unreadable] = (),
    *,
    scheduler_names: Collection[str],
    default_queue: str,
) -> list[Object | Unreadable]:
    """The objects by kind, in the order of `STORED_KINDS`, and then by name. Warnings join the manifests' own."""
    store = Store(live)
    unsubmitted = _apply(manifests, store)
    for assumed in (*SYSTEM_CLASSES, Queue(Metadata(default_queue))):
        store.create(assumed)
    for queue in store.readable(Queue):
        store.put(replace(queue, status=replace(queue.status, state=queue.status.state or "Open")))

    priorities = Priorities(store.readable(PriorityClass))
    controllers = Controllers(store, manifests, scheduler_names)
    created = [pod for pod in controllers.new_pods(priorities) if store.create(pod)]
    pods = [each for each in unsubmitted if isinstance(each, Pod)] + created

    # Replicas then share one spec.
    default_spec = cache(partial(default_pod_spec, priorities=priorities))
    for pod in pods:
        store.put(replace(pod, spec=default_spec(pod.spec)))
    nodes = [each for each in unsubmitted if isinstance(each, Node)]
    for node in nodes:
        store.put(default_node(node))
    complete_claims(store, unsubmitted, created, manifests.workloads().values())
    controllers.create_groups(default_queue)
    controllers.state_runtimes()
    disruptions = DisruptionController(store, manifests)
    for budget in unsubmitted:
        if isinstance(budget, PodDisruptionBudget):
            store.put(disruptions.with_status(budget))

    manifests.warnings += _unreadable(store, manifests)
    manifests.warnings += missing_platform_labels(nodes, store.readable(Pod) if nodes else ())
    manifests.warnings += _foreign_pods(pods, scheduler_names)
    manifests.warnings += _unknown_classes([*pods, *store.readable(PodGroup)], priorities)
    return store.in_order()


def _apply(manifests: Manifests, store: Store) -> list[Object | Unreadable]:
    """Stores the manifests, and returns those that no API server has seen. The rest have their defaults."""
    unsubmitted = []
    for (kind, key), manifest in manifests.objects.items():
        live = store.get(kind, key)
        applied = laid_over(manifest, live) if live else manifest.object
        store.put(applied)
        if not manifest.object.metadata.resource_version:
            unsubmitted.append(applied)
    return unsubmitted


def _unreadable(store: Store, manifests: Manifests) -> Iterator[str]:
    by_problem = defaultdict(list)
    for each in store.unreadable():
        manifest = manifests.objects.get((each.kind, each.metadata.key))
        by_problem[each.problem].append(f"{title(each)} ({manifest.origin})" if manifest else title(each))
    for problem, titles in sorted(by_problem.items()):
        yield f"{some_of(titles)}: cannot be read: {problem}"


def _foreign_pods(pods: list[Pod], ours: Collection[str]) -> Iterator[str]:
    pending = (pod for pod in pods if not pod.spec.node_name and pod.status.phase == "Pending")
    by_scheduler = defaultdict(list)
    for pod in pending:
        if pod.spec.scheduler_name not in ours:
            by_scheduler[pod.spec.scheduler_name].append(title(pod))
    for scheduler, titles in sorted(by_scheduler.items()):
        yield f"{some_of(titles)}: {left_to(scheduler, ours)}"


def _unknown_classes(users: list[Pod | PodGroup], priorities: Priorities) -> Iterator[str]:
    by_class = defaultdict(list)
    for user in users:
        name = user.spec.priority_class_name
        has_priority = isinstance(user, Pod) and user.spec.priority is not None
        if name and name not in priorities.by_name and not has_priority:
            by_class[name].append(title(user))
    for name, titles in sorted(by_class.items()):
        yield f"{some_of(titles)}: PriorityClass {name} is not in the input, so the default priority is used"
