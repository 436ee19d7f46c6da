import pytest

from lahar.manifests import InputError
from testbed.builders import gang, manifest, node, pod, queue
from tests.explanation.asking import applied

CONTAINERS = [{"name": "main", "resources": {"requests": {"cpu": "40"}}}]


def workload(api_version, kind, name, *, scheduler="volcano", annotations=None, **spec):
    template = {"spec": {"schedulerName": scheduler, "containers": CONTAINERS}}
    spec = (
        {"tasks": [{"name": "w", "template": template} | spec]}
        if "volcano" in api_version
        else {"template": template} | spec
    )
    return manifest(
        api_version,
        kind,
        name,
        None,
        annotations,
        {"namespace": "ml", "uid": f"{kind}-{name}"[:3].lower() + name},
        spec=spec,
    )


SCENE = [
    node("a"),
    gang("train", 1, namespace="ml"),
    gang("train", 1, namespace="web"),
    gang("solo", 1, namespace="ml"),
    pod("solo", "solo", namespace="ml"),
    pod("bare", namespace="ml"),
    workload("batch.volcano.sh/v1alpha1", "Job", "tune", replicas=2),
    workload("batch/v1", "Job", "etl"),
    workload("batch/v1", "Job", "paused", suspend=True),
    workload("apps/v1", "Deployment", "serve"),
    workload("apps/v1", "Deployment", "etl"),
    workload("apps/v1", "Deployment", "theirs", scheduler="other"),
]


@pytest.mark.parametrize(
    ("name", "group", "pod"),
    [
        ("web/train", "web/train", None),
        ("PodGroup/ml/train", "ml/train", None),
        ("solo", "ml/solo", None),
        ("po/solo", "ml/solo", "ml/solo"),
        ("bare", "ml/podgroup-pod-bare", "ml/bare"),
        ("tune", "ml/tune-jobtune", None),
        ("vcjob/tune", "ml/tune-jobtune", None),
        ("tune-w-1", "ml/tune-jobtune", "ml/tune-w-1"),
        ("job.batch/etl", "ml/podgroup-jobetl", None),
        ("deploy/ml/etl", "ml/podgroup-depetl", None),
        (" serve ", "ml/podgroup-depserve", None),
    ],
)
def test_a_name_is_what_a_user_would_type(desk, name, group, pod):
    answer = desk.json(name, SCENE)
    assert (answer["podGroup"], answer["pod"]) == (group, pod)


def test_a_namespace_can_be_given_apart(desk):
    assert desk.json("train", SCENE, namespace="web")["podGroup"] == "web/train"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("train", "could mean podgroup/ml/train, podgroup/web/train"),
        ("etl", "could mean podgroup/ml/podgroup-depetl, podgroup/ml/podgroup-jobetl"),
        ("trian", "the nearest: ml/train, web/train"),
        ("web/serve", "the nearest: ml/serve"),
        ("vcjob/etl", "the nearest: ml/etl"),
        ("", "is called ''$"),
        ("a/b/c/" + "z" * 10_000, "^.{,400}$"),
    ],
)
def test_an_unclear_name_gets_the_candidates_or_the_nearest(desk, name, message):
    with pytest.raises(InputError, match=message):
        desk.text(name, SCENE)


@pytest.mark.parametrize(("name", "words"), [("theirs", "is left to the scheduler other"), ("paused", "wants no pods")])
def test_a_workload_without_a_job_says_why(desk, name, words):
    assert words in desk.text(name, SCENE)


@pytest.mark.parametrize(
    "owner",
    [
        workload("batch.volcano.sh/v1alpha1", "Job", "mine", replicas=3),
        workload(
            "apps/v1", "Deployment", "mine", replicas=3, annotations={"scheduling.volcano.sh/group-min-member": "3"}
        ),
    ],
)
def test_a_new_minimum_goes_to_the_workload_that_owns_the_group(desk, owner):
    scene = [node("a"), node("b"), owner]
    [offer] = desk.json("mine", scene)["changes"]
    assert len(desk.plan(applied(offer["steps"], scene, None)[0])["binds"]) == 2


def test_a_lower_minimum_allows_for_what_volcanos_controller_would_then_ask_for(desk):
    def task(name, replicas, cpu, **more):
        containers = [{"name": "main", "resources": {"requests": {"cpu": str(cpu)}}}]
        return {"name": name, "replicas": replicas, "template": {"spec": {"containers": containers}}} | more

    # A minimum of 4 counts one worker and the helpers: 13 CPUs. One of 3 counts three workers: 30.
    tasks = [task("worker", 4, 10, minAvailable=1), task("helper", 3, 1)]
    job = manifest("batch.volcano.sh/v1alpha1", "Job", "mine", meta={"namespace": "default"}, spec={"tasks": tasks})
    scene = [node("a"), queue(capability={"cpu": "12"}), job]
    _, lower = desk.json("mine", scene)["changes"]
    assert desk.plan(applied(lower["steps"], scene, None)[0])["binds"]
