import pytest

from lahar.plugin import Plugin, Vote
from testbed.builders import apart, gang, group, near, node, pod, pod_term, priority_class, quantities, queue, spread
from tests.scheduler.evicting import CLASSES, FULL_TIERS, evicting, job, since
from tests.scheduler.harness import World, config, plan


def preempt(*manifests, **options):
    return plan(CLASSES, *manifests, **{"config": evicting()} | options)


def test_a_victim_is_told_for_whom_and_why():
    [eviction] = preempt(node("n1", gpu=8), job("old", "low", on="n1", gpu=8), job("new", "high", gpu=8)).evictions
    assert (eviction.action, eviction.preemptor) == ("preempt", "default/new")
    assert [(each.pod.name, each.node) for each in eviction.nominations] == [("new-0", "n1")]
    assert [(each.pod.name, each.ground) for each in eviction.victims] == [
        ("old-0", "its job priority 10 is below 1000")
    ]


def test_nothing_is_evicted_unless_the_whole_minimum_can_then_start():
    jobs = job("old", "low", on="n1", gpu=8), job("peer", "high", on="n2", gpu=8), job("new", "high", 2, gpu=8)
    outcome = preempt(node("n1", gpu=8), node("n2", gpu=8), jobs)
    assert outcome.victims == []
    assert outcome.reasons["new"].endswith("; preempt: evicting 1 pod would not make room")


def test_idle_and_terminating_room_count_before_any_victim():
    leaving = pod("leaving", on="n1", gpu=2, meta={"deletionTimestamp": "2026-01-01T12:00:30Z"})
    outcome = preempt(
        node("n1", gpu=8), leaving, job("old", "low", 2, min_member=1, on="n1", gpu=2), job("new", "high", gpu=6)
    )
    assert len(outcome.victims) == 1


class TestTheOrderOfPreference:
    NODES = (node("n1", gpu=8), node("n2", gpu=8))
    NEW = job("new", "high", gpu=8)

    def test_lowest_job_priority_comes_before_fewest_jobs(self):
        lows = [job(f"low{i}", "low", on="n2", gpu=4) for i in range(2)]
        assert preempt(self.NODES, job("mid", "mid", on="n1", gpu=8), lows, self.NEW).victims == ["low0-0", "low1-0"]

    def test_fewest_jobs_stopped_comes_before_least_work(self):
        young = [job(f"young{i}", "low", on="n1", gpu=4, status=since(1)) for i in range(2)]
        assert preempt(self.NODES, young, job("old", "low", on="n2", gpu=8, status=since(600)), self.NEW).victims == [
            "old-0"
        ]

    def test_spare_pods_come_before_a_stopped_job(self):
        elastic = job("wide", "low", 3, min_member=1, on=["n2", "n2", "n3"], gpu=4, status=since(600))
        outcome = preempt(self.NODES, node("n3", gpu=4), job("one", "low", on="n1", gpu=8), elastic, self.NEW)
        assert outcome.victims == ["wide-0", "wide-1"]

    def test_lowest_pod_priority_comes_before_least_work(self):
        dear = job("dear", "low", on="n1", gpu=8, spec={"priority": 5}, status=since(1))
        cheap = job("cheap", "low", on="n2", gpu=8, spec={"priority": 4}, status=since(600))
        assert preempt(self.NODES, dear, cheap, self.NEW).victims == ["cheap-0"]

    def test_least_work_lost_comes_last(self):
        jobs = job("a", "low", on="n1", gpu=8, status=since(600)), job("b", "low", on="n2", gpu=8, status=since(5))
        assert preempt(self.NODES, jobs, self.NEW).victims == ["b-0"]

    def test_one_wide_gang_goes_rather_than_many_young_jobs(self):
        nodes = [node(f"n{i}", gpu=8) for i in range(6)]
        singles = [job(f"single{i}", "low", on=f"n{i}", gpu=8, status=since(1)) for i in range(3)]
        wide = job("wide", "low", 3, on=["n3", "n4", "n5"], gpu=8, status=since(600))
        assert preempt(nodes, singles, wide, job("new", "high", 3, gpu=8)).victims == ["wide-0", "wide-1", "wide-2"]


def test_a_victim_that_a_later_one_made_needless_is_put_back():
    nodes = node("n1", gpu=4), node("n2", gpu=4), node("n3", gpu=4)
    jobs = job("single", "low", on="n1", gpu=4), job("pair", "mid", 2, on=["n2", "n3"], gpu=4)
    assert preempt(nodes, jobs, job("new", "high", 2, gpu=4)).victims == ["pair-0", "pair-1"]


def test_a_spare_pod_is_put_back_if_the_next_victim_frees_enough_for_both_pods():
    small = pod("small", "old", on="n1", gpu=2, status=since(1))
    large = pod("large", "old", on="n1", gpu=6, status=since(600))
    old = group("old", 1, phase="Running", priorityClassName="low"), small, large, pod("last", "old", on="n1", cpu=1)
    assert preempt(node("n1", gpu=8), old, job("new", "high", 2, gpu=2)).victims == ["large"]


def test_a_lesser_job_does_not_take_the_idle_room_that_the_preemptor_counts_on():
    jobs = job("old", "low", on="n1", gpu=4), job("dear", "mid", on="n2", gpu=8), job("small", "low", gpu=1)
    outcome = preempt(node("n1", gpu=8), node("n2", gpu=8), jobs, job("new", "high", gpu=8))
    assert (outcome.binds, outcome.victims) == ({}, ["old-0"])


def test_a_dearer_job_does_not_pay_for_a_pod_whose_bind_is_still_unconfirmed():
    world = World(
        CLASSES,
        node("n1", gpu=8),
        node("n2", gpu=8),
        job("dear", "mid", on="n2", gpu=8),
        job("old", "low", gpu=8),
        config=evicting(),
    )
    world.settle()
    world.apply(job("new", "high", gpu=8))
    assert "default/old-0 (its bind is not confirmed yet)" in world.cycle().reasons["new"]
    world.apply(pod("old-0", "old", on="n1", gpu=8))
    assert world.cycle().victims == ["old-0"]


def test_what_one_preemptor_leaves_over_goes_to_the_next_and_the_victim_is_not_shown_as_waiting():
    outcome = preempt(node("n1", gpu=4), job("old", "low", on="n1", gpu=4), [job(name, "high", gpu=2) for name in "ab"])
    assert (outcome.victims, outcome.nominated) == (["old-0"], {"a-0": "n1", "b-0": "n1"})
    assert outcome.reasons.keys() == {"a", "b"}


def test_a_gang_that_must_share_a_zone_clears_one_that_holds_it():
    nodes = node("lone", gpu=8, labels={"zone": "a"}), [node(f"n{i}", gpu=8, labels={"zone": "b"}) for i in range(2)]
    held = (
        job("young", "low", on="lone", gpu=8),
        [job(f"old{i}", "low", on=f"n{i}", gpu=8, status=since(9)) for i in range(2)],
    )
    together = job("new", "high", 2, gpu=8, labels={"app": "new"}, spec=near(pod_term("zone", app="new")))
    assert preempt(nodes, held, together).victims == ["old0-0", "old1-0"]


def test_one_large_job_makes_queue_room_rather_than_several_small_ones():
    held = (
        [job(f"small{i}", "low", on="n1", gpu=1) for i in range(4)],
        job("large", "low", on="n1", gpu=4, status=since(9)),
    )
    assert preempt(
        node("n1", gpu=16), queue(capability=quantities(gpu=8)), held, job("new", "high", gpu=4)
    ).victims == ["large-0"]


class TestGangsAsVictims:
    CLUSTER = (node("n1", gpu=4), node("n2", gpu=4), job("new", "high", gpu=4))
    PAIR = job("old", "low", 2, on=["n1", "n2"], gpu=4)

    def test_one_that_can_spare_nothing_goes_whole_and_is_marked(self):
        [eviction] = preempt(self.CLUSTER, self.PAIR).evictions
        assert [(each.pod.name, each.mark is not None) for each in eviction.victims] == [
            ("old-0", True),
            ("old-1", True),
        ]

    def test_a_role_at_its_minimum_is_not_spare(self):
        roles = group("old", 1, phase="Running", priorityClassName="low", minTaskMember={"lead": 1})
        pods = (
            pod("lead", "old", role="lead", on="n1", gpu=4),
            pod("hand", "old", role="hand", on="n2", gpu=4, status=since(600)),
        )
        assert preempt(self.CLUSTER, roles, pods).victims == ["hand"]

    def test_one_guarded_pod_keeps_it_from_going_whole(self):
        guarded = pod("old-1", "old", on="n2", gpu=4, labels={"volcano.sh/preemptable": "false"})
        outcome = preempt(self.CLUSTER, self.PAIR, guarded)
        assert outcome.victims == []
        assert outcome.reasons["new"].endswith(
            "preempt: may not evict default/old-0 and 1 more (volcano.sh/preemptable is false)"
        )

    def test_it_is_safe_where_no_tier_after_gang_gives_a_ground(self):
        outcome = preempt(self.CLUSTER, self.PAIR, config=evicting(["priority", "gang"], ["predicates"]))
        assert outcome.victims == []
        assert "the gang plugin's switch forbids taking a whole gang" in outcome.reasons["new"]

    @pytest.mark.parametrize(("allowed", "victims"), [(True, 2), (False, 0)])
    def test_gangpreempt_follows_allow_whole_bundle_and_no_switch(self, allowed, victims):
        arguments = [{"name": "gangpreempt", "arguments": {"allowWholeBundle": allowed}}]
        tier = [{"name": "priority", "enablePreemptable": False}, "gang"]
        layout = config(tier, actions="enqueue, allocate, gangpreempt", configurations=arguments)
        assert len(preempt(self.CLUSTER, self.PAIR, config=layout).victims) == victims

    def test_without_the_gang_plugin_a_job_loses_only_what_is_needed(self):
        assert len(preempt(self.CLUSTER, self.PAIR, config=evicting(["priority"])).victims) == 1


class TestClashes:
    def test_the_holder_of_a_host_port_goes_although_there_is_room(self):
        def listening(name, priority, **fields):
            manifests = job(name, priority, cpu=1, **fields)
            manifests[1]["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
            return manifests

        jobs = listening("holder", "mid", on="n1"), job("idle", "low", on="n1", cpu=1), listening("new", "high")
        assert preempt(node("n1"), jobs).victims == ["holder-0"]

    @pytest.mark.parametrize("objector", ["new", "rival"])
    def test_a_pod_elsewhere_in_the_zone_goes_whichever_of_the_two_objects(self, objector):
        def fields(name):
            other = "rival" if name == "new" else "new"
            return {"labels": {"app": name}, "spec": apart(pod_term("zone", app=other)) if name == objector else {}}

        nodes = node("n1", gpu=8, labels={"zone": "a"}), node("n2", labels={"zone": "a"})
        outcome = preempt(
            nodes, job("rival", "low", on="n2", cpu=1, **fields("rival")), job("new", "high", gpu=8, **fields("new"))
        )
        assert (outcome.victims, outcome.nominated) == (["rival-0"], {"new-0": "n1"})

    def test_a_pod_that_would_skew_the_spread_goes(self):
        nodes = node("n1", gpu=8, labels={"zone": "a"}), node("n2", labels={"zone": "b"})
        web = {"labels": {"app": "web"}, "gpu": 1}
        assert preempt(
            nodes, job("old", "low", on="n1", **web), job("new", "high", spec=spread("zone", app="web"), **web)
        ).victims == ["old-0"]

    def test_the_neighbour_that_the_preemptor_needs_is_not_its_victim(self):
        cache = job("cache", "low", on="n1", gpu=4, labels={"app": "cache"}, status=since(1))
        jobs = cache, job("other", "low", on="n1", gpu=4, status=since(600))
        assert preempt(
            node("n1", gpu=8), jobs, job("new", "high", gpu=4, spec=near(pod_term(app="cache")))
        ).victims == ["other-0"]


@pytest.mark.parametrize(
    ("victim", "preemptor", "words"),
    [
        (
            {"namespace": "kube-system"},
            {},
            "may not evict kube-system/old-0 (conformance: it is critical to the cluster)",
        ),
        ({"spec": {"priorityClassName": "system-node-critical"}}, {}, "conformance: it is critical to the cluster"),
        ({"group_fields": {"annotations": {"volcano.sh/preemptable": "false"}}}, {}, "volcano.sh/preemptable is false"),
        ({"annotations": {"volcano.sh/preemptable": "perhaps"}}, {}, "volcano.sh/preemptable is false"),
        ({}, {"spec": {"preemptionPolicy": "Never"}}, ": its preemptionPolicy is Never"),
        ({}, {"group_fields": {"priorityClassName": "meek"}}, ": its preemptionPolicy is Never"),
        ({"cpu": 1}, {}, "a best-effort pod displaces only best-effort pods"),
    ],
)
def test_the_reason_says_which_guard_stood_in_the_way(victim, preemptor, words):
    meek = priority_class("meek", 1000) | {"preemptionPolicy": "Never"}
    outcome = preempt(meek, node("n1", pods=1), job("old", "low", on="n1", **victim), job("new", "high", **preemptor))
    assert outcome.victims == []
    assert words in outcome.reasons["new"]


def test_a_guard_holds_in_a_later_tier():
    layout = evicting(["priority"], ["conformance"])
    jobs = job("old", "low", on="n1", gpu=8, namespace="kube-system"), job("new", "high", gpu=8)
    assert preempt(node("n1", gpu=8), jobs, config=layout).victims == []


def test_queue_room_is_freed_where_node_room_is_not_short():
    jobs = (
        job("cpu", "low", on="n1", cpu=1),
        job("old", "mid", 2, min_member=1, on="n1", gpu=2),
        job("new", "high", gpu=2),
    )
    assert preempt(node("n1", gpu=8), queue(capability=quantities(gpu=4)), jobs).victims == ["old-0"]


@pytest.mark.parametrize(
    ("evictions", "goes"),
    [({}, True), ({"preempt": "report"}, False), ({"preempt": "off"}, False), ({"hourlyBudget": 0}, False)],
    ids=["freely", "not on report", "not when off", "not past the budget"],
)
def test_a_pod_displaces_a_lesser_one_of_its_own_job(evictions, goes):
    pods = [pod(name, "g", on="n1", gpu=4, spec={"priority": rank}) for name, rank in (("least", 1), ("less", 2))]
    cluster = node("n1", gpu=8), group("g", 1, phase="Running"), pods, pod("first", "g", gpu=4, spec={"priority": 9})
    outcome = plan(cluster, config=evicting(["priority"], ["gang"], ["drf"], evictions=evictions))
    assert (outcome.victims, outcome.nominated) == ((["least"], {"first": "n1"}) if goes else ([], {}))


def test_under_drf_alone_jobs_level_out():
    jobs = gang("old", 4, min_member=1, on="n1", gpu=1), gang("new", 4, min_member=1, gpu=1)
    layout = evicting([{"name": "priority", "enablePreemptable": False}], ["drf"])
    assert len(plan(node("n1", gpu=4), jobs, config=layout).victims) == 2


@pytest.mark.parametrize(
    ("votes", "victims"),
    [([["PERMIT", "REJECT"]], 0), ([["ABSTAIN"], ["PERMIT"]], 1), ([["PERMIT"], ["REJECT"]], 1), ([["ABSTAIN"]], 0)],
)
def test_a_ground_is_voted_tier_by_tier(votes, victims):
    voters = [
        type(vote.name, (Plugin,), {"name": vote.name, "preempt_ground": lambda *_, vote=vote: vote}) for vote in Vote
    ]
    layout = evicting([{"name": "gang", "enablePreemptable": False}], *votes)
    jobs = gang("old", 1, on="n1", gpu=8), gang("new", 1, gpu=8)
    assert len(plan(node("n1", gpu=8), jobs, config=layout, plugins=voters).victims) == victims


def test_a_job_that_fits_is_left_to_allocate_even_if_preempt_runs_first():
    layout = config(*FULL_TIERS, actions="enqueue, preempt, allocate")
    outcome = preempt(node("n1", gpu=8), job("old", "low", on="n1", gpu=4), job("new", "high", gpu=4), config=layout)
    assert (outcome.victims, outcome.started) == ([], ["new"])


class TestAdmission:
    FULL = (node("n1", gpu=8), job("old", "mid", 4, min_member=0, on="n1", gpu=2))

    def asking(self, name, priority="high", parts=1, gpu=4):
        return group(name, parts, priorityClassName=priority, minResources=quantities(gpu=gpu))

    def test_lets_in_as_many_jobs_without_pods_as_evictions_could_start_and_evicts_for_none_yet(self):
        outcome = preempt(self.FULL, [self.asking(name) for name in "abc"], self.asking("lesser", "low"))
        assert [outcome.phases[name] for name in ("a", "b", "c", "lesser")] == [
            "Inqueue",
            "Inqueue",
            "Pending",
            "Pending",
        ]
        assert outcome.victims == []

    @pytest.mark.parametrize(("parts", "phase"), [(2, "Inqueue"), (1, "Pending")])
    def test_judges_such_a_job_as_equal_parts(self, parts, phase):
        second = node("n2", gpu=8), job("other", "low", on="n2", gpu=8)
        assert preempt(self.FULL, second, self.asking("new", parts=parts, gpu=16)).phases["new"] == phase

    @pytest.mark.parametrize("limit", [{"capability": quantities(gpu=2)}, {"state": "Closed"}])
    def test_is_still_refused_by_a_capability_or_a_closed_queue(self, limit):
        assert preempt(self.FULL, queue(**limit), self.asking("new")).phases["new"] == "Pending"
