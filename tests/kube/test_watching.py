import asyncio
from contextlib import aclosing, asynccontextmanager

import pytest

from lahar import kube
from lahar.kube.watching import Watch
from lahar.objects import HyperNode, Node, Pod, Queue, Unreadable
from testbed import builders
from testbed.proxy import ALWAYS, Answer
from testbed.waiting import eventually

LISTS = r"limit=\d+$"
WATCHES = "watch=true"


@pytest.fixture
def following(connect):
    """A kind's stream, with its first listing already read."""

    @asynccontextmanager
    async def following(kind, **retry_policy):
        async with connect(**retry_policy) as client, aclosing(kube.follow(client, kind)) as updates:
            await listing(updates)
            yield updates

    return following


def told(update):
    match update:
        case kube.Changed(found):
            return f"changed {found.metadata.name}"
        case kube.Deleted(kind, key):
            return f"deleted {kind.api.kind} {key}"


async def listing(updates):
    """All that is told until a listing is complete."""
    so_far = []
    while not isinstance(update := await anext(updates), kube.Listed):
        so_far.append(told(update))
    return so_far


async def test_a_stream_is_a_listing_and_then_each_change(connect, admin):
    admin.create(builders.node("a"))
    async with connect() as client, aclosing(kube.follow(client, Node)) as updates:
        assert await listing(updates) == ["changed a"]
        admin.create(builders.node("b"))
        admin.patch("Node", "a", {"spec": {"unschedulable": True}})
        admin.delete("Node", "b")
        added, cordoned, deleted = [await anext(updates) for _ in range(3)]
    assert [told(added), told(cordoned), told(deleted)] == ["changed b", "changed a", "deleted Node b"]
    assert cordoned.object.spec.unschedulable


@pytest.mark.parametrize("mishap", ["drop_watches", "silence_watches"])
async def test_a_dead_connection_is_resumed_with_nothing_lost_or_repeated(following, admin, proxy, mishap):
    async with following(Node, watch_length=1) as updates:
        admin.create(builders.node("a"))
        assert told(await anext(updates)) == "changed a"
        getattr(proxy, mishap)()
        admin.create(builders.node("b"))
        assert told(await anext(updates)) == "changed b"
    assert proxy.count(WATCHES) >= 2
    assert proxy.count(LISTS) == 1


async def test_bookmarks_and_the_end_of_a_watch_pass_unseen(following, admin, proxy):
    async with following(Pod, watch_length=3) as updates:  # The server sends a bookmark two seconds before the end.
        update = asyncio.ensure_future(anext(updates))
        await asyncio.to_thread(eventually, lambda: proxy.count(WATCHES) >= 2)
        admin.create(builders.pod("p"))
        assert told(await update) == "changed p"


async def test_a_watch_outlasts_more_failures_than_a_request_would(following, admin, proxy):
    proxy.inject(Answer(429), WATCHES, times=4)
    proxy.inject(Answer(500), WATCHES, times=4)
    async with following(Node, attempts=2) as updates:
        admin.create(builders.node("a"))
        assert told(await anext(updates)) == "changed a"


async def test_a_version_that_a_restarted_server_has_forgotten_brings_a_new_listing(following, admin, control_plane):
    admin.create(builders.node("old"))
    async with following(Node) as updates:
        admin.delete("Node", "old")
        admin.create(builders.node("new"))
        control_plane.restart_api_server()
        assert await listing(updates) == ["changed new", "deleted Node old"]
        admin.create(builders.node("newer"))
        assert told(await anext(updates)) == "changed newer"


async def test_a_new_listing_is_tried_until_it_succeeds(following, admin, proxy):
    async with following(Node) as updates:
        admin.create(builders.node("a"))
        proxy.inject(Answer(410), WATCHES)
        proxy.inject(Answer(403), LISTS, times=5)
        assert await listing(updates) == ["changed a"]


async def test_a_first_listing_that_fails_is_an_error(connect, proxy):
    proxy.inject(Answer(403), times=ALWAYS)
    async with connect() as client:
        with pytest.raises(kube.ApiError, match="403"):
            await anext(kube.follow(client, Node))


async def test_a_watch_that_is_forbidden_from_the_start_is_an_error(following, proxy):
    proxy.inject(Answer(403), WATCHES)
    async with following(Node) as updates:
        with pytest.raises(kube.ApiError, match="403"):
            await anext(updates)


async def test_a_watch_that_is_forbidden_later_is_outlasted(following, admin, proxy):
    async with following(Node) as updates:
        admin.create(builders.node("a"))
        assert told(await anext(updates)) == "changed a"
        proxy.inject(Answer(403), WATCHES)
        proxy.drop_watches()
        assert await listing(updates) == ["changed a"]


async def test_a_line_of_several_megabytes_arrives_whole(following, admin):
    image = "<" * 1_000_000  # JSON spends six bytes on each.
    async with following(Pod) as updates:
        admin.create(
            builders.pod("huge", spec={"containers": [{"name": "main", "image": image}]}), builders.pod("next")
        )
        assert (await anext(updates)).object.spec.containers[0].image == image
        assert told(await anext(updates)) == "changed next"


async def test_an_object_that_makes_no_sense_does_not_break_the_stream(following, admin):
    async with following(Queue) as updates:
        admin.create(builders.unreadable_queue("q"))
        admin.delete("Queue", "q")
        assert told(await anext(updates)) == "changed q"
        assert isinstance((await anext(updates)).object, Unreadable)
        assert told(await anext(updates)) == "deleted Queue q"


async def test_an_optional_kind_is_empty_until_its_crd_comes(connect, admin, proxy):
    admin.create(builders.hypernode("rack", 1, nodes=["a"]))
    proxy.inject(Answer(404), "/hypernodes", times=ALWAYS)
    async with connect(watch_length=1) as client, aclosing((watch := Watch(client, HyperNode)).updates()) as updates:
        assert await listing(updates) == []
        await watch.catch_up()
        assert not [each for each in await kube.snapshot(client) if isinstance(each, HyperNode)]
        proxy.heal()
        assert await listing(updates) == ["changed rack"]
