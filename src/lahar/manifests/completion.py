"""Does to the manifests what a cluster would do if they were submitted to it. `complete` lists the steps in order."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from msgspec.structs import replace

from lahar.manifests.admission import Admission
from lahar.manifests.controllers import Controllers, DisruptionController, left_to
from lahar.manifests.defaults import SYSTEM_CLASSES, default_node, missing_platform_labels
from lahar.manifests.devices import device_warnings, reserve_claims
from lahar.manifests.names import some_of, title
from lahar.manifests.reader import Manifests
from lahar.manifests.store import Store, laid_over
from lahar.manifests.train_job import Runtime, TrainJob, TrainJobWorkload
from lahar.manifests.validation import needs_limit
from lahar.manifests.volumes import complete_claims
from lahar.manifests.workloads import Workload
from lahar.objects import Metadata, Node, Object, Pod, PodDisruptionBudget, PodGroup, Queue, Unreadable
from lahar.objects.maintenance import Window


def complete(
    manifests: Manifests,
    live: Iterable[Object | Unreadable] = (),
    *,
    scheduler_names: Collection[str],
    default_queue: str,
    enforces_quotas: bool = False,
) -> list[Object | Unreadable]:
    """Returns the objects that the cluster would hold after the manifests were applied over the `live` objects.

    They are sorted by kind, in the order of `STORED_KINDS`, and then by name. Warnings are added to
    `manifests.warnings`. With `enforces_quotas`, new pods that a ResourceQuota has no room for are left out.
    """
    store = Store(live)
    unsubmitted = _apply(manifests, store)
    for assumed in (*SYSTEM_CLASSES, Queue(Metadata(default_queue))):
        store.create(assumed)
    for queue in store.readable(Queue):
        store.put(replace(queue, status=replace(queue.status, state=queue.status.state or "Open")))

    _join_train_jobs_with_runtimes(manifests, store)
    admission = Admission(store, manifests)
    controllers = Controllers(store, manifests, scheduler_names)
    created = [pod for pod in controllers.new_pods(admission.priorities) if store.get(Pod, pod.metadata.key) is None]
    pods = [each for each in unsubmitted if isinstance(each, Pod)] + created
    admission.store_pods(pods)
    controllers.delete_unwanted_pods()
    if enforces_quotas:
        admission.enforce_quotas(pods)
    nodes = [each for each in unsubmitted if isinstance(each, Node)]
    for node in nodes:
        store.put(default_node(node))
    complete_claims(store, admission, unsubmitted, created, controllers.workloads.values())
    reserve_claims(store)
    controllers.create_groups(default_queue)
    controllers.state_runtimes()
    budgets = (each for each in unsubmitted if isinstance(each, PodDisruptionBudget))
    DisruptionController(store, manifests).state_allowances(budgets)

    for why, titles in admission.refused.items():
        manifests.leave_out(titles, why)
    _warn_of_unreadable(store, manifests)
    manifests.warnings += _invalid_windows(store.readable(Node))
    if nodes:
        manifests.warnings += missing_platform_labels(nodes, store.readable(Pod))
    _leave_out_foreign(pods, manifests, scheduler_names)
    manifests.warnings += _without_limits(pods)
    manifests.warnings += device_warnings(store)
    manifests.warnings += _unknown_classes(pods, store.readable(PodGroup), admission)
    return store.in_order()


def _apply(manifests: Manifests, store: Store) -> list[Object | Unreadable]:
    """Stores the manifests, and returns those that still need defaults because no API server has seen them."""
    unsubmitted = []
    for (kind, key), manifest in manifests.objects.items():
        live = store.get(kind, key)
        applied = laid_over(manifest, live) if live else manifest.object
        store.put(applied)
        if not manifest.object.metadata.resource_version:
            unsubmitted.append(applied)
    return unsubmitted


def _join_train_jobs_with_runtimes(manifests: Manifests, store: Store) -> None:
    """Adds to the manifests the workload that each TrainJob is with its runtime."""
    lacking = defaultdict(list)
    for job in store.readable(TrainJob):
        kind, key = job.runtime
        manifest = manifests.objects[TrainJob, job.metadata.key]
        if isinstance(runtime := store.get(kind, key), Runtime):
            workload = job.with_runtime(runtime.spec)
            manifests.objects[TrainJobWorkload, job.metadata.key] = manifest._replace(object=workload)
        elif not (job.metadata.resource_version and (job.is_idle or store.all(Pod))):  # A dump has its pods, if any.
            lacking[f"{kind.api.kind} {key}"].append(title(job))
    for runtime_title, titles in sorted(lacking.items()):
        manifests.leave_out(titles, f"not planned, as {runtime_title} is not in the input: add it, or --cluster")


def _warn_of_unreadable(store: Store, manifests: Manifests) -> None:
    by_problem = defaultdict(list)
    for each in store.unreadable():
        manifest = manifests.objects.get((each.kind, each.metadata.key))
        by_problem[each.problem].append(f"{title(each)} ({manifest.origin})" if manifest else title(each))
        if issubclass(each.kind, Workload | TrainJob | Pod) and not each.remains:
            manifests.left_out[title(each)] = f"cannot be read: {each.problem}"
    for problem, titles in sorted(by_problem.items()):
        manifests.warnings.append(f"{some_of(titles)}: cannot be read: {problem}")


def _invalid_windows(nodes: Iterable[Node]) -> Iterator[str]:
    by_problem = defaultdict(list)
    for node in nodes:
        if (window := Window.of(node.metadata)) and window.problem:
            by_problem[window.problem].append(title(node))
    for problem, titles in sorted(by_problem.items()):
        yield f"{some_of(titles)}: no job starts there: {problem}"


def _leave_out_foreign(pods: list[Pod], manifests: Manifests, ours: Collection[str]) -> None:
    """Records that the pending pods of other schedulers are not planned."""
    pending = (pod for pod in pods if not pod.spec.node_name and pod.status.phase == "Pending")
    by_scheduler = defaultdict(list)
    for pod in pending:
        if pod.spec.scheduler_name not in ours:
            by_scheduler[pod.spec.scheduler_name].append(title(pod))
    for scheduler, titles in sorted(by_scheduler.items()):
        manifests.leave_out(titles, left_to(scheduler, ours))


def _without_limits(pods: list[Pod]) -> Iterator[str]:
    """Warns of pods that request a device without a limit.

    The API server would refuse them, but they are planned, because a plan needs only the request.
    """
    by_resource = defaultdict(set)
    for pod in (each for each in pods if not each.spec.node_name):
        for container in pod.spec.init_containers + pod.spec.containers:
            for name in container.resources.requests.keys() - container.resources.limits.keys():
                if needs_limit(name):
                    by_resource[name].add(title(pod))
    for name, titles in sorted(by_resource.items()):
        yield f"{some_of(titles)}: planned, but the API server refuses a request for {name} without an equal limit"


def _unknown_classes(pods: list[Pod], groups: list[PodGroup], admission: Admission) -> Iterator[str]:
    """Warns of priority classes and RuntimeClasses that are used, but are not in the input.

    The API server would refuse such a pod. Here it is planned, because the input may be only a part of the cluster.
    """
    users: defaultdict[str, list[str]] = defaultdict(list)
    prioritized: list[Pod | PodGroup] = [*pods, *groups]
    for user in prioritized:
        name = user.spec.priority_class_name
        has_priority = isinstance(user, Pod) and user.spec.priority is not None
        if name and name not in admission.priorities.by_name and not has_priority:
            users[f"PriorityClass {name} is not in the input, so the default priority is used"].append(title(user))
    for pod in pods:
        if (name := pod.spec.runtime_class_name) and name not in admission.runtime_classes:
            users[f"RuntimeClass {name} is not in the input, so it is taken to add nothing"].append(title(pod))
    for why, titles in sorted(users.items()):
        yield f"{some_of(titles)}: {why}"
