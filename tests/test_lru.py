"""The bounded cache drops what was used least recently, and nothing before it is full."""

from lahar.lru import LRU


def test_the_least_recently_used_entry_goes_first():
    dropped = []
    cache = LRU(2, on_drop=lambda *entry: dropped.append(entry))
    cache.put("a", 1)
    cache.put("b", 2)
    assert cache.remember("a", lambda: 9) == 1
    assert cache.get("b") == 2
    cache.put("c", 3)
    assert (list(cache), dropped) == (["a", "c"], [("b", 2)])
    cache.shrink_to(0)
    assert (list(cache), dropped) == ([], [("b", 2), ("a", 1), ("c", 3)])


def test_none_is_remembered_like_any_other_value():
    cache = LRU(1)
    assert cache.remember("a", lambda: None) is None
    assert cache.remember("a", lambda: 1) is None


def test_a_cache_without_room_still_answers():
    cache = LRU(0)
    assert cache.remember("a", lambda: 1) == 1
    assert not cache
