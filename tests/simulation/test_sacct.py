"""The lines here have the forms that Slurm's `src/sacct/print.c` prints."""

import gzip
import json
import re
from contextlib import suppress

import pytest
from hypothesis import given, strategies as st

from lahar.manifests import InputError
from lahar.objects.volcano import USER_LABEL
from lahar.simulation.scenario import ScenarioOptions, TraceFormat
from lahar.simulation.traces.loading import read_scenario
from lahar.simulation.traces.rows import moment
from testbed.builders import gang, node
from tests.commands import dump, lahar
from tests.properties import examples
from tests.simulation.replays import replay_of
from tests.simulation.test_traces import ODD, SAVED, described

NINE = moment("2026-02-02T09:00:00")
HISTORY = """\
JobID|JobName|User|Account|Submit|Start|Elapsed|Timelimit|AllocTRES|State
70|"odd|na|me|ana|root|2026-02-02T09:00:00|2026-02-02T09:00:01|01:30:00|04:00:00|cpu=4,gres/gpu=1,mem=62.50G,node=1|FAILED
70.batch|batch||root|2026-02-02T09:00:01|2026-02-02T09:00:01|01:30:00||cpu=4,gres/gpu=1,mem=62.50G,node=1|FAILED
70.0|python||root|2026-02-02T09:00:01|2026-02-02T09:00:01|01:29:00||cpu=4,gres/gpu=1,mem=62.50G,node=1|FAILED
71|wide|bo|nlp|2026-02-02T09:01:00|2026-02-02T10:00:00|1-02:00:00|UNLIMITED|cpu=6,gres/gpu=10,mem=1.50T,node=3|TIMEOUT
72_1|sweep|bo|nlp|2026-02-02T09:02:00|2026-02-02T09:02:00|05:30|Partition_Limit|cpu=1,mem=4000,node=1|CANCELLED by 123
72_[2-9%4]|sweep|bo|nlp|2026-02-02T09:02:00|Unknown|00:00:00|Partition_Limit||PENDING
73|typo|bo|nlp|2026-02-02T09:03:00|None|00:00:00|01:00:00||CANCELLED by 123
74+0|het|ana|cv|2026-02-02T09:04:00|2026-02-02T09:05:00|00:10:00|01:00:00|cpu=2,mem=512M,node=1|COMPLETED
74+0.batch|batch||cv|2026-02-02T09:05:00|2026-02-02T09:05:00|00:10:00||cpu=2,mem=512M,node=1|COMPLETED
74+1|het|ana|cv|2026-02-02T09:04:00|2026-02-02T09:05:00|00:10:01|01:00:00|cpu=2,gres/gpu=8,node=2|COMPLETED
75|again|ana|cv|2026-02-02T09:05:00|2026-02-02T09:05:00|00:01:00|1-00:00:00|cpu=1,node=1|REQUEUED
75|again|ana|cv|2026-02-02T09:06:00|2026-02-02T09:08:00|00:02:00|1-00:00:00|cpu=1,node=1|RUNNING
76|crash|ana|cv|2026-02-02T09:07:00|2026-02-02T09:07:00|00:00:00|00:05:00|cpu=1,node=1|FAILED
"""
HEAD = "JobID|Submit|Elapsed|AllocTRES"
AT = "2026-02-02T09:00:00"


@pytest.fixture
def read(tmp_path):
    def read(content, name="sacct.txt", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        scenario, given = read_scenario([str(tmp_path / name)], ScenarioOptions(**{"nodes": 4} | options))
        return scenario, [warning.removeprefix(f"{tmp_path / name}:") for warning in given.warnings]

    return read


@pytest.mark.parametrize("gap", [" ", "_", "-"])
def test_a_header_that_is_respelt_as_words_reads_the_same(read, gap):
    header, lines = HISTORY.split("\n", 1)
    respelt = re.sub("(?<=[a-z])(?=[A-Z]|limit)", gap, header).title()
    assert f"Job{gap}Id|" in respelt
    assert described(read(f"{respelt}\n{lines}")[0], NINE) == described(read(HISTORY)[0], NINE)


def test_every_kind_of_line(read):
    scenario, warnings = read(HISTORY)
    wide = [("4 nvidia.com/gpu, 2 cpu, 512Gi memory", 1), ("3 nvidia.com/gpu, 2 cpu, 512Gi memory", 2)]
    assert described(scenario, NINE) == [
        (0, 5400, "4h", "root", 1, [("1 nvidia.com/gpu, 4 cpu, 62.5Gi memory", 1)]),
        (60, 93_600, None, "nlp", 3, wide),
        (120, 330, None, "nlp", 1, [("1 cpu, 4000Mi memory", 1)]),
        (240, 601, "1h", "cv", 3, [("2 cpu, 512Mi memory", 1), ("4 nvidia.com/gpu, 1 cpu", 2)]),
        (300, 60, "24h", "cv", 1, [("1 cpu", 1)]),
        (360, 120, "24h", "cv", 1, [("1 cpu", 1)]),
        (420, 0, "5m", "cv", 1, [("1 cpu", 1)]),
    ]
    named = [(each.group.metadata.name, each.group.metadata.labels[USER_LABEL]) for each in scenario.arrivals]
    assert " ".join(map(":".join, named)) == "70:ana 71:bo 72_1:bo 74:ana 75:ana 75#2:ana 76:ana"
    assert warnings == [
        "7: skipped 2 jobs that never ran",
        "13: 1 job had not ended, so the time elapsed so far is taken for the duration",
    ]
    assert len(replay_of(scenario).run().finished) == 7


def test_it_reads_the_same_however_it_was_printed_or_saved(read):
    clean, plain = read(HISTORY)[0], HISTORY.replace('"odd|na|me', "odd")
    forms = [save(HISTORY) for save in SAVED.values()]
    forms += [HISTORY.replace("\n", "|\n"), plain.replace("|", ";"), plain.replace("|", "\t")]
    forms += [re.sub(r"[^|\n]+", r'"\g<0>"', plain).replace("|", mark) for mark in ",|"]
    forms += [f"$ sacct -P\n{HISTORY}"]
    for form in forms:
        assert read(form)[0] == read(form, "a.csv")[0] == read(form, "a.json", format=TraceFormat.SACCT)[0] == clean


def test_of_two_exports_that_overlap_the_later_counts(read):
    scenario, warnings = read(
        f"{HEAD}|State\n1|{AT}|00:01:00|cpu=1|RUNNING\n{HEAD}|State\n1|{AT}|00:09:00|cpu=1|FAILED"
    )
    assert ([each.duration for each in scenario.arrivals], warnings) == ([540], ["4: skipped a second line for 1 job"])


@pytest.mark.parametrize(
    ("header", "line", "job"),
    [
        ("JobIDRaw|Submit|ElapsedRaw|TimelimitRaw|ReqTRES", f"1|{AT}|90|30|cpu=1", (0, 90, "30m", "", 1)),
        ("JobID|Submit|Start|End|NNodes|NCPUS", f"1|{AT}|{AT}|2026-02-02T09:01:30|3|3", (0, 90, None, "", 3)),
        (f"{HEAD}|Partition", f"1|{NINE:.0f}|01:30|cpu=1|gpu", (0, 90, None, "gpu", 1)),
        (f"{HEAD}|Eligible", f"1|{AT}|01:30|cpu=1|2026-02-02T10:00:00", (3600, 90, None, "", 1)),
        (f"{HEAD}|Eligible", f"1|{AT}|01:30|cpu=1|Unknown", (0, 90, None, "", 1)),
        (f"JobName|{HEAD}|Constraints|Account", f"a|b|1|{AT}|01:30|cpu=1|x|y|z|cv", (0, 90, None, "cv", 1)),
    ],
)
def test_other_columns_say_the_same(read, header, line, job):
    assert described(read(f"{header}\n{line}\n")[0], NINE) == [(*job, [("1 cpu", job[-1])])]


@pytest.mark.parametrize(("written", "each"), [("8G", "4Gi"), ("8Gn", "8Gi"), ("512Mc", "1Gi"), ("2097152K", "1Gi")])
def test_without_tres_the_memory_is_the_requested(read, written, each):
    scenario, warnings = read(f"JobID|Submit|Elapsed|NNodes|AllocCPUS|ReqMem\n1|{AT}|01:00|2|4|{written}")
    assert described(scenario)[0][-1] == [(f"2 cpu, {each} memory", 2)]
    assert warnings == ["1: there is no column AllocTRES, so the jobs have no GPUs"]


def test_slurms_priority_and_partition_count_only_if_asked_for(read):
    text = f"{HEAD}|Account|Partition|Priority\n1|{AT}|01:30|cpu=1|cv|gpu|4711"
    specs = [read(text, columns=each)[0].arrivals[0].group.spec for each in ({}, {"queue": "Partition"})]
    specs.append(read(text, columns={"priority": "Priority"})[0].arrivals[0].group.spec)
    assert [(each.queue, each.priority_class_name) for each in specs] == [
        ("cv", ""),
        ("gpu", ""),
        ("cv", "priority-4711"),
    ]


def test_a_job_keeps_to_the_type_of_gpu_that_it_asked_for(read):
    text = f"""{HEAD}|ReqTRES
        1|{AT}|01:00|gres/gpu:a100=2,gres/gpu=2,gres/gpumem=8G|gres/gpu:a100=2,gres/gpu=2
        2|{AT}|01:00|gres/gpu:a100=2,gres/gpu=2|gres/gpu=2
        3|{AT}|01:00|gres/gpu:a10=1,gres/gpu:a100=1|
        4|{AT}|01:00|gres/gpu:k80=2,gres/shard=1,license/matlab=1|"""
    scenario, warnings = read(text, model_nodes=[("NVIDIA-A100-SXM4-80GB", 1), ("NVIDIA-A10", 1)])
    specs = [each.pods[0].pod.spec for each in scenario.arrivals]
    assert {str(spec.containers[0].resources.requests) for spec in specs} == {"2 nvidia.com/gpu"}
    models = [re.findall(r"NVIDIA[\w-]+", str(spec.affinity)) for spec in specs]
    assert models == [["NVIDIA-A100-SXM4-80GB"], [], ["NVIDIA-A10", "NVIDIA-A100-SXM4-80GB"], []]
    assert "and not gres/shard, license/matlab" in warnings[0]
    assert "no node has k80 in its label nvidia.com/gpu.product, so those jobs take any GPU" in warnings[1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "JobID|JobName|Partition|Account|AllocCPUS|State|ExitCode\n",
            ":1: there is no column Submit or Elapsed; for",
        ),
        (
            "JobID           JobName  Partition \n------------ ---------- ---------- \n",
            "needs its header, JobID and -P",
        ),
        (f"{HEAD}\n1|09:00:00|01:00|cpu=1", ":2: column submit: '09:00:00': a date and time such as"),
        (f"{HEAD}\n1|{AT}|90|cpu=1", ":2: column elapsed: '90': a time such as 01:30:00"),
        (f"{HEAD}\n1|{AT}|01:00|billing=8+", ":2: column alloctres: 'billing=8+': this is cut short"),
        (f"{HEAD}\n1|{AT}|01:00|mem=lots", ":2: column alloctres: 'mem=lots': an amount of memory"),
        (f"{HEAD}\n1|{AT}|01:00|node=100001", "a whole number from 1 to the limit of 100,000"),
        (f"{HEAD}\n1|{AT}|01:0", ":2: has 3 cells for 4 columns; it is cut short, or"),
        (f"{HEAD}\n1|{AT}|00:00:00|", "holds no job to replay; "),
        (f"{HEAD}|JobName|Account|Comment\n1|{AT}|01:00|cpu=1|a|b|c|d", ":2: has a bar inside jobname or comment"),
        (f"{HEAD}|JobName|Comment|Extra\n1|{AT}|01:00|cpu=1{'|' * 9000}", "could be read in several ways"),
    ],
    ids=lambda value: value[-30:],
)
def test_what_cannot_be_read_is_refused_with_its_place_and_cause(read, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(text)


def test_a_pipe_is_known_by_its_header_and_can_still_hold_manifests(tmp_path):
    (nodes := tmp_path / "nodes").write_bytes(gzip.compress(dump(node("a", gpu=8)).encode()))
    written = dump(gang("g", 1, gpu=1, annotations={"lahar.sh/duration": "1m"}))
    for text in (f"{HEAD}\n1|{AT}|01:00|gres/gpu=1\n", written):
        [run] = json.loads(lahar("simulate", nodes, "-", "-o", "json", given=text).stdout)["runs"]
        assert (run["finishedJobs"], run["makespanSeconds"]) == (1, 60)


@examples(60)
@given(data=st.data())
def test_any_change_gives_figures_or_our_own_error(read, data):
    words = re.split(r"([\n|,=]+)", HISTORY)
    for place in data.draw(st.lists(st.integers(0, len(words) - 1), min_size=1, max_size=2)):
        words[place] = data.draw(st.sampled_from([*ODD, "|", "Unknown", "999999999", "9" * 15 + "P"]))
    with suppress(InputError):
        run = replay_of(read("".join(words), format=TraceFormat.SACCT)[0]).run()
        assert len(run.finished) + len(run.unfinished) == run.jobs
