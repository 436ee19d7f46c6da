"""The victim search, against a plain model of the rules that can try every set of victims."""

from tests.scheduler.churn import seeds
from tests.scheduler.contests import Contest


@seeds
def test_every_eviction_has_a_ground_and_no_guard_and_none_is_needless(seed):
    for number in range(8):
        Contest(f"{seed}/{number}").assert_decision_is_sound()
