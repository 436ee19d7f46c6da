import pytest

from lahar.plugin import Plugin, Vote
from testbed.builders import gang, group, node, pod, quantities, queue
from tests.scheduler.harness import World, config, plan


def asking(name, parts=1, phase="Pending", **amounts):
    return group(name, parts, phase=phase, minResources=quantities(**amounts))


def test_a_group_without_pods_is_admitted_and_is_owed_its_min_resources():
    outcome = plan(
        node("n1", gpu=5), asking("a", gpu=4), asking("b", gpu=2), asking("c", gpu=1), config=config(["overcommit"])
    )
    assert outcome.phases == {"a": "Inqueue", "b": "Inqueue", "c": "Pending"}
    assert outcome.reasons["c"] == (
        "ClusterFull: the cluster has no room for 1 nvidia.com/gpu; of its 5, 0 in use and 6 owed to admitted jobs,"
        " at an overcommit of 1.2"
    )


def test_capability_refuses_with_what_is_left_of_it():
    running = gang("held", 7, on="n1", gpu=4, group_fields={"minResources": quantities(gpu=28)})
    outcome = plan(node("n1", gpu=64), queue(capability=quantities(gpu=32)), running, asking("new", gpu=16))
    assert outcome.reasons == {"new": "QueueLimit: queue default: needs 16 nvidia.com/gpu, 4 left of its capability 32"}


@pytest.mark.parametrize("plugins", [["proportion"], ["capacity"], ["overcommit", "proportion"]], ids=str)
@pytest.mark.parametrize(
    ("limits", "code"),
    [
        ({}, "ClusterFull"),
        ({"capability": quantities(gpu=16)}, "ClusterFull"),
        ({"capability": quantities(gpu=15)}, "QueueLimit"),
        ({"capability": quantities(cpu=1)}, "QueueLimit"),
        ({"state": "Closed"}, "QueueClosed"),
    ],
    ids=str,
)
def test_the_cluster_is_blamed_only_if_more_nodes_would_help(plugins, limits, code):
    full = [node("n1", gpu=8), gang("held", 1, on="n1", gpu=8, group_fields={"minResources": quantities(gpu=8)})]
    outcome = plan(full, queue(**limits), asking("new", gpu=8, cpu=2), config=config(plugins))
    assert outcome.reasons["new"].startswith(f"{code}: ")


@pytest.mark.parametrize(("min_resources", "phase"), [(None, "Inqueue"), ({}, "Pending")])
def test_only_a_group_without_min_resources_passes_a_closed_queue(min_resources, phase):
    assert plan(queue(state="Closed"), group("g", minResources=min_resources)).phases == {"g": phase}


@pytest.mark.parametrize(
    ("stated", "phase"),
    [
        ({"cpu": "4", "requests.cpu": "4", "limits.cpu": "99", "pods": "999", "count/pods": "999"}, "Inqueue"),
        ({"requests.cpu": "3500m", "requests.storage": "1Pi"}, "Inqueue"),
        ({"requests.cpu": "4500m"}, "Pending"),
    ],
)
def test_quota_style_keys_count_once(stated, phase):
    assert plan(node("n1", cpu=4), group("g", minResources=stated)).phases == {"g": phase}


def test_listed_device_resources_are_ignored():
    job = group("g", minResources={"cpu": "1", "example.com/vgpu-memory": "8000"})
    ignoring = [{"name": "enqueue", "arguments": {"ignoredResources": "example.com/vgpu-memory, example.com/other"}}]
    assert plan(node("n1"), job, config=config(["overcommit"])).phases == {"g": "Pending"}
    assert plan(node("n1"), job, config=config(["overcommit"], configurations=ignoring)).phases == {"g": "Inqueue"}


@pytest.mark.parametrize(("driver_phase", "phase"), [("Running", "Pending"), ("Succeeded", "Inqueue")])
def test_a_running_job_is_owed_the_unmet_part_of_its_min_resources(driver_phase, phase):
    driver = pod("driver", "spark", on="n1", cpu=1, status={"phase": driver_phase})
    outcome = plan(node("n1", cpu=8), asking("spark", phase="Running", cpu=6), driver, asking("new", cpu=4))
    assert outcome.phases["new"] == phase


def test_gated_pods_are_owed_nothing():
    gated = pod("gated", "a", cpu=6, spec={"schedulingGates": [{"name": "example.com/wait"}]})
    assert (
        plan(node("n1", cpu=8), asking("a", phase="Inqueue", cpu=6), gated, asking("b", cpu=6)).phases["b"] == "Inqueue"
    )


class TestAStuckJob:
    NODES = (node("n1", gpu=4), node("n2", gpu=4))

    @pytest.mark.parametrize("phase", ["Inqueue", "Pending"])
    def test_does_not_keep_another_from_idle_room(self, phase):
        stuck = asking("a-stuck", phase=phase, gpu=8), pod("huge", "a-stuck", gpu=8)
        assert plan(self.NODES, stuck, asking("small", gpu=2), pod("small", "small", gpu=2)).binds == {"small": "n1"}

    @pytest.mark.parametrize(("parts", "phase"), [(2, "Inqueue"), (1, "Pending")])
    def test_lets_in_a_group_without_pods_whose_equal_parts_fit(self, parts, phase):
        stuck = asking("a-stuck", phase="Inqueue", gpu=8), pod("huge", "a-stuck", gpu=8)
        assert plan(self.NODES, stuck, asking("new", parts, gpu=6)).phases["new"] == phase

    def test_lets_in_no_more_than_the_room_holds(self):
        stuck = asking("a-stuck", phase="Inqueue", gpu=8), pod("huge", "a-stuck", gpu=8)
        phases = plan(self.NODES, stuck, [asking(f"new{i}", gpu=4) for i in range(3)]).phases
        assert [phases[f"new{i}"] for i in range(3)] == ["Inqueue", "Inqueue", "Pending"]

    def test_is_not_one_whose_pods_are_still_to_come(self):
        assert plan(self.NODES, asking("a", phase="Inqueue", gpu=8), asking("new", gpu=2)).phases["new"] == "Pending"


def test_a_full_cluster_holds_a_job_back_until_room_is_freed():
    running = gang("old", 1, on="n1", gpu=8)
    world = World(node("n1", gpu=8), running, asking("new", gpu=8))
    assert world.settle()[0].phases["new"] == "Pending"
    world.delete(running)
    assert world.cycle().phases == {"new": "Inqueue"}


def test_without_enqueue_there_is_no_vote():
    assert plan(asking("g", gpu=99), config=config(["overcommit"], actions="allocate")).phases == {"g": "Inqueue"}


def voter(vote):
    return type(vote.name, (Plugin,), {"name": vote.name.lower(), "admit": lambda *_: vote})


@pytest.mark.parametrize(
    ("tiers", "phase"),
    [
        ([["permit", "reject"]], "Pending"),
        ([["permit", "abstain"], ["reject"]], "Inqueue"),
        ([["abstain"], ["reject"]], "Pending"),
        ([["abstain"], ["abstain"]], "Inqueue"),
        ([[{"name": "reject", "enableJobEnqueued": False}]], "Inqueue"),
    ],
)
def test_the_first_tier_that_does_not_abstain_decides(tiers, phase):
    assert plan(asking("g", cpu=1), config=config(*tiers), plugins=map(voter, Vote)).phases == {"g": phase}


def test_a_plugin_that_reads_the_job_is_asked_about_each_one():
    class Approved(Plugin):
        name = "approved"

        def admit(self, job, asked, commitments):
            return Vote.PERMIT if "approved" in job.annotations else Vote.REJECT

    jobs = group("a", minResources={}), group("b", minResources={}, annotations={"approved": "yes"})
    outcome = plan(jobs, config=config(["approved"]), plugins=[Approved])
    assert outcome.phases == {"a": "Pending", "b": "Inqueue"}
    assert outcome.reasons["a"] == "Rejected: plugin approved does not admit it"


@pytest.mark.parametrize("roles", [{}, {"minTaskMember": {"launcher": 1, "worker": 2}}])
def test_a_launcher_beside_its_workers_is_not_taken_for_one_more_of_them(roles):
    stuck = gang("stuck", 1, gpu=16, group_fields={"phase": "Inqueue", "minResources": quantities(gpu=16)})
    mpi = group("mpi", 3, minResources=quantities(gpu=16), **roles)
    assert plan(node("n1", gpu=8), node("n2", gpu=8), stuck, mpi).phases["mpi"] == "Inqueue"
