import pytest

from lahar import kube
from lahar.objects import Node, Pod, Queue, Unreadable
from testbed import builders, devices
from testbed.proxy import ALWAYS, Answer


@pytest.fixture
def five_nodes_in_three_pages(admin, monkeypatch):
    monkeypatch.setattr("lahar.kube.listing.PAGE_SIZE", 2)
    admin.create_many(builders.node(name) for name in "abcde")


def names(objects):
    return "".join(found.metadata.name for found in objects)


async def test_a_list_is_read_page_by_page(connect, proxy, five_nodes_in_three_pages):
    async with connect() as client:
        assert names(await kube.list_all(client, Node)) == "abcde"
    assert proxy.count() == 3


async def test_a_list_that_expires_starts_again_and_repeats_nothing(connect, proxy, five_nodes_in_three_pages):
    proxy.inject(Answer(410), "continue=")
    async with connect() as client:
        assert names(await kube.list_all(client, Node)) == "abcde"
    assert proxy.count(r"limit=2$") == 2


async def test_a_list_that_always_expires_is_an_error(connect, proxy, five_nodes_in_three_pages):
    proxy.inject(Answer(410), "continue=", times=ALWAYS)
    async with connect() as client:
        with pytest.raises(kube.ApiError, match="410"):
            await kube.list_all(client, Node)


async def test_an_object_that_makes_no_sense_harms_only_itself(connect, admin):
    admin.create(builders.unreadable_queue("bad"), builders.queue("good"))
    async with connect() as client:
        bad, good = await kube.list_all(client, Queue)
    assert isinstance(good, Queue)
    assert isinstance(bad, Unreadable)
    assert (bad.kind, bad.metadata.name) == (Queue, "bad")
    assert "-1 is negative" in bad.problem


async def test_a_snapshot_holds_every_kind_and_needs_only_the_right_to_list(connect, admin):
    admin.create(builders.namespace("team"), builders.priority_class("high", 9), builders.node("n"), builders.queue())
    admin.create(*builders.gang("g", 1, namespace="team", cpu=2))
    token = admin.service_account_token("reader", [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["list"]}])
    async with connect(user={"token": token}) as client:
        objects = await kube.snapshot(client)
    assert {f"{found.api.kind} {found.metadata.key}" for found in objects} >= {
        "Namespace team",
        "PriorityClass high",
        "Node n",
        "Queue default",
        "PodGroup team/g",
        "Pod team/g-0",
    }
    [pod] = (found for found in objects if isinstance(found, Pod))
    assert pod.spec.containers[0].resources.requests == {"cpu": 2000}


async def test_a_snapshot_without_permission_says_who_lacks_what(connect, admin):
    async with connect(user={"token": admin.service_account_token("nobody")}) as client:
        with pytest.raises(kube.ApiError, match=r'default:nobody" cannot list resource "namespaces".*403 Forbidden'):
            await kube.snapshot(client)


async def test_a_snapshot_of_a_cluster_without_the_crds_says_how_to_install_them(connect, proxy):
    proxy.inject(Answer(404), "scheduling.volcano.sh")
    async with connect() as client:
        with pytest.raises(kube.ApiError, match=r"lacks the Queue CRD: install it with `lahar crds"):
            await kube.snapshot(client)


async def test_a_pod_that_was_created_on_its_node_is_told_from_those_that_were_bound(connect, admin):
    pods = "/api/v1/namespaces/default/pods"

    def apply(pod):
        path = f"{pods}/{pod['metadata']['name']}?fieldManager=other"
        admin.request("PATCH", path, pod, {"Content-Type": "application/apply-patch+yaml"})

    admin.create(builders.pod("created", on="n1"))
    apply(builders.pod("created-by-apply", on="n1"))
    for name in ("edited", "applied-whole", "managers-lost"):
        admin.create(builders.pod(name))
        admin.request("POST", f"{pods}/{name}/binding", {"metadata": {"name": name}, "target": {"name": "n1"}})
    admin.patch("Pod", "edited", {"metadata": {"labels": {"edited": "since"}}})
    apply(admin.get("Pod", "applied-whole") | {"metadata": {"name": "applied-whole"}})
    admin.patch("Pod", "managers-lost", {"metadata": {"managedFields": [{}]}})
    apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "managers-lost", "labels": {"edited": "since"}}})
    async with connect() as client:
        found = await kube.list_all(client, Pod)
    assert [pod.spec.node_name for pod in found] == ["n1"] * 5
    assert [pod.metadata.name for pod in found if pod.metadata.was_created_on_node] == ["created", "created-by-apply"]


async def test_a_snapshot_has_no_device_if_it_cannot_tell_which_are_in_use(connect, admin, proxy, caplog):
    admin.create(builders.node("a"), devices.resource_slice("a", devices.gpus(1)))
    async with connect() as client:
        assert "ResourceSlice" in {found.api.kind for found in await kube.snapshot(client)}
        proxy.inject(Answer(403), "/resourceclaims")
        assert {"Node", "ResourceSlice"} & {found.api.kind for found in await kube.snapshot(client)} == {"Node"}
    assert "devices and resource claims are left out" in caplog.text
