"""The object cache, and the inbox that decides when its updates are applied."""

import gc

from lahar import kube
from lahar.cluster import Cluster
from lahar.cluster.events import ObjectDeleted
from lahar.objects import Metadata, Pod, PodGroup, Queue, Unreadable
from lahar.service.cache import ObjectCache
from lahar.service.inbox import Inbox
from testbed.builders import pod, queue
from tests.scheduler.harness import as_object


def test_a_subscriber_hears_of_each_change_with_the_old_object_once_the_store_shows_it():
    cache, heard = ObjectCache(None, ()), []
    store = cache.store(Queue)
    cache.subscribe_to_deletions(Queue, heard.append)
    cache.subscribe(Queue, lambda change: heard.append((change.old, change.new, store.get(change.key))))
    cache.subscribe(PodGroup, heard.append)
    first, second = as_object(queue("q")), Unreadable(Queue, Metadata("q"), "odd")
    for update in (kube.Changed(first), kube.Changed(second), kube.Deleted(Queue, "q")):
        cache.apply(update)
    assert heard == [(None, first, first), (first, second, second), (second, None, None), "q"]


def test_it_keeps_nothing_of_a_kind_that_nobody_asked_it_to_store():
    cache, keys, item = ObjectCache(None, ()), [], as_object(pod("p", on="n"))
    cache.subscribe(Pod, lambda change: keys.append(change.key))
    cache.apply(kube.Changed(item))
    assert keys == ["default/p"]
    assert not [each for each in gc.get_referrers(item) if isinstance(each, dict) and "default/p" in each]


def test_it_is_synced_only_once_every_kind_has_been_listed():
    cache = ObjectCache(None, (Pod, Queue))
    for kind in (Pod, Pod, PodGroup):
        cache.apply(kube.Listed(kind))
    assert not cache.is_synced.is_set()
    cache.apply(kube.Listed(Queue))
    assert cache.is_synced.is_set()


def test_the_inbox_delivers_in_order_and_leaves_later_news_for_the_next_time():
    cluster, cache, seen = Cluster(), ObjectCache(None, ()), []
    cache.subscribe(Queue, lambda change: cluster.apply(change.new))
    inbox = Inbox(cluster, cache)

    def note():
        seen.append("q" in cluster.queues)
        inbox.call_between_cycles(note)

    inbox.post(kube.Changed(as_object(queue("q"))))
    inbox.call_between_cycles(note)
    inbox.post(ObjectDeleted(Queue, "q"))
    assert not cluster.queues
    list(inbox.deliver())
    assert (seen, inbox.has_news) == ([True], True)
    list(inbox.deliver())
    assert seen == [True, False]
