import pytest

from lahar import kube
from lahar.objects import Metadata, convert
from testbed import builders
from testbed.proxy import ALWAYS, Answer, Delay, LoseAnswer


@pytest.fixture
def pod(admin):
    return created(admin, builders.pod("p"))


@pytest.fixture
def bind(connect):
    async def bind(pod, node, **options):
        async with connect(**options) as client:
            return await kube.bind(client, pod, node)

    return bind


def created(admin, manifest):
    return convert(admin.create(manifest)[0]["metadata"], Metadata)


def node_of_pod(admin):
    return admin.get("Pod", "p")["spec"].get("nodeName")


async def test_a_bind_takes_one_request(bind, pod, admin, proxy):
    assert await bind(pod, "n1") == kube.Bound()
    assert (node_of_pod(admin), proxy.count()) == ("n1", 1)


@pytest.mark.parametrize("times", [1, ALWAYS])
async def test_a_bind_whose_answer_is_lost_is_found_to_have_worked(bind, pod, admin, proxy, times):
    proxy.inject(LoseAnswer(), "/binding", times)
    assert await bind(pod, "n1") == kube.Bound()
    assert node_of_pod(admin) == "n1"


async def test_a_pod_bound_elsewhere_is_left_there(bind, pod):
    await bind(pod, "theirs")
    assert await bind(pod, "ours") == kube.Superseded("the pod was bound to theirs")


async def test_a_deleted_pod_is_gone(bind, pod, admin):
    admin.delete("Pod", "p")
    assert await bind(pod, "n1") == kube.Superseded("the pod is gone")


async def test_a_terminating_pod_is_as_good_as_gone(bind, admin):
    pod = created(admin, builders.pod("p", meta={"finalizers": ["example.com/hold"]}))
    admin.delete("Pod", "p")
    assert await bind(pod, "n1") == kube.Superseded("the pod is being deleted")


async def test_a_later_pod_of_the_same_name_is_not_bound(bind, pod, admin):
    admin.delete("Pod", "p")
    admin.create(builders.pod("p"))
    assert await bind(pod, "n1") == kube.Superseded("the pod was replaced")
    assert node_of_pod(admin) is None


async def test_a_refused_bind_fails_with_the_servers_words(bind, admin):
    pod = created(admin, builders.pod("p", spec={"schedulingGates": [{"name": "example.com/wait"}]}))
    failure = await bind(pod, "n1")
    assert "schedulingGates" in failure.message
    assert not failure.in_doubt


async def test_a_bind_that_keeps_meeting_errors_fails(bind, pod, proxy):
    proxy.inject(Answer(500), "/binding", ALWAYS)
    assert await bind(pod, "n1") == kube.BindFailed("injected by the proxy (500 InternalServerError)", in_doubt=False)


async def test_a_bind_is_in_doubt_if_the_pod_cannot_be_read_and_another_settles_it(bind, pod, proxy):
    proxy.inject(LoseAnswer(), times=ALWAYS)
    assert (await bind(pod, "n1")).in_doubt
    proxy.heal()
    assert await bind(pod, "n1") == kube.Bound(was_there=True)


async def test_a_bind_that_is_still_on_its_way_is_in_doubt(bind, pod, proxy):
    proxy.inject(Delay(60), "/binding")
    assert (await bind(pod, "n1", attempts=1, answer_timeout=0.5)).in_doubt


async def test_throttling_is_no_refusal(bind, pod, proxy):
    proxy.inject(Answer(429), "/binding", ALWAYS)
    assert not (await bind(pod, "n1")).is_refusal
