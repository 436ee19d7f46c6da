"""These test that simulations keep to their limit of work, and that the answer says when they stop short."""

from lahar.explanation import simulations
from testbed.builders import (
    gang,
    node,
    quantities,
    queue,
)
from tests.explanation.scenes import created, running


def test_a_crowded_cluster_gives_a_short_answer_for_bounded_work_and_says_where_it_stopped(runner, monkeypatch):
    monkeypatch.setattr(simulations, "_BASE_WORK_LIMIT", 0)
    tried = []
    monkeypatch.setattr(
        simulations.Simulations, "run", lambda *each, run=simulations.Simulations.run: tried.append(each) or run(*each)
    )
    scene = [[node(f"n{i}", gpu=8) for i in range(200)], queue(capability=quantities(gpu=160))]
    scene += [running(f"runs{i}", [f"n{i}"], hours=2 + i) for i in range(20)]
    scene += [gang(f"waits{i}", 1, gpu=8, **created(9, annotations={"lahar.sh/runtime": "1h"})) for i in range(170)]
    text = runner.text("mine", scene, gang("mine", 1, gpu=8, **created(1)))
    assert len(text.splitlines()) < 25
    assert max(map(len, text.splitlines())) < 200
    assert len(tried) < 10
    assert "number 171 of 171" in text
    assert "the search stopped at its limit of work" in text
    assert "which is as far as it was simulated" in text


def test_a_simulation_that_costs_too_much_is_given_up_and_spoils_no_other_answer(runner, monkeypatch):
    scene = [
        [node(f"n{i}", gpu=8) for i in range(9)],
        queue(capability=quantities(gpu=8)),
        running("x", ["n0"], hours=3),
    ]
    scene += [gang("mine", 1, gpu=8, **created(9)), *(gang(f"w{i}", 1, gpu=8, **created(1)) for i in range(8))]
    whole = runner.json("mine", scene)
    assert whole["changes"]
    assert whole["estimate"]["start"]
    monkeypatch.setattr(simulations, "cost_of", lambda work: 10**9 * work.searches)
    monkeypatch.setattr(simulations.Simulations, "_cost", lambda *_: 0)
    cut = runner.json("mine", scene)
    assert (cut["changes"], cut["isCutShort"], cut["estimate"]) == ([], True, whole["estimate"])
    monkeypatch.setattr(simulations, "cost_of", lambda _: 10**9)
    left_out = runner.json("mine", scene)
    assert (left_out["changes"], left_out["isCutShort"], left_out["room"]) == ([], True, whole["room"])
    assert left_out["estimate"]["message"] == "unknown: simulating would take too long"
