import gzip
import json
import re
from contextlib import suppress

import pytest
from hypothesis import given, strategies as st

from lahar import objects
from lahar.manifests import InputError
from lahar.objects.resources import Resources
from lahar.simulation.scenario import ScenarioOptions, TraceFormat
from lahar.simulation.traces import loading
from lahar.simulation.traces.loading import read_scenario
from lahar.simulation.traces.submissions import START
from testbed.builders import gang, node, pod, queue
from tests.manifests.workloads import task, volcano_job
from tests.properties import examples, garbled
from tests.simulation.replays import job, replay, replay_of, scenario_of, waits

SWF = """\
; Computer: two nodes
; MaxProcs: 4
 9  0  5 100 2 -1 -1  3 600 -1 1 1 1 -1 -1 -1 -1 -1
10  0 -1  50 2 -1 -1 -1  -1 -1 0 1 1 -1 -1 -1 -1 -1
10  0 -1  20 2 -1 -1 -1  -1 -1 2 1 1 -1 -1 -1 -1 -1
11 30 -1  -1 2 -1 -1  2 600 -1 5 1 1 -1 -1 -1 -1 -1
"""
OWN = """\
name,arrival,duration,estimate,queue,priority,pods,minimum,cpu,memory,gpus
train,0,1h,7200,vision,5,4,2,500m,16Gi,8
prepare,10.5,90,,,,,,2,,
"""
PHILLY = """\
timestamp,duration,num_gpus,gpu_time,cluster
2017-10-09 07:01:55,66.0,1,66.0,103959
2017-10-09 07:00:55,10.0,20,200.0,6214e9
"""


@pytest.fixture
def read(tmp_path):
    def read(name, content, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        workload, given = read_scenario([str(tmp_path / name)], ScenarioOptions(**{"nodes": 3} | options))
        return workload, [warning.removeprefix(f"{tmp_path}/") for warning in given.warnings]

    return read


def described(workload, start=START):
    return [
        (
            each.at - start,
            each.duration,
            each.group.metadata.annotations.get("lahar.sh/runtime"),
            each.group.spec.queue,
            each.group.spec.min_member,
            [(str(pod.spec.containers[0].resources.requests), copies + 1) for pod, copies, _ in each.pods],
        )
        for each in workload.arrivals
    ]


def node_sizes(workload):
    return [str(each.status.allocatable) for each in workload.initial if isinstance(each, objects.Node)]


def test_an_swf_job_has_a_pod_for_each_processor_it_asked_for(read):
    workload, warnings = read("a.swf", SWF, nodes=None)
    assert described(workload) == [(0, 100, "10m", "", 3, [("1 cpu", 3)]), (0, 50, None, "", 2, [("1 cpu", 2)])]
    assert node_sizes(workload) == ["1 cpu"] * 4
    assert warnings == ["a.swf:6: skipped 1 job of unknown size, submit time or run time"]


def test_our_columns_have_defaults(read):
    workload, warnings = read("a.csv", OWN)
    assert described(workload) == [
        (0, 3600, "2h", "vision", 2, [("8 nvidia.com/gpu, 0.5 cpu, 16Gi memory", 4)]),
        (10.5, 90, None, "", 1, [("2 cpu", 1)]),
    ]
    assert workload.arrivals[0].group.spec.min_resources["nvidia.com/gpu"] == 16
    assert (node_sizes(workload), warnings) == (["8 nvidia.com/gpu, 64 cpu, 512Gi memory"] * 3, [])


@pytest.mark.parametrize(("gpus", "pods"), [(8, [(8, 2), (4, 1)]), (4, [(4, 5)])])
def test_a_philly_job_takes_whole_nodes_and_a_remainder_in_its_tenants_queue(read, gpus, pods):
    workload, _ = read("a.csv", PHILLY, node_size=Resources({"nvidia.com/gpu": gpus}))
    large = [(f"{each} nvidia.com/gpu", count) for each, count in pods]
    assert described(workload, 1_507_532_455) == [
        (0, 10, None, "6214e9", sum(count for _, count in pods), large),
        (60, 66, None, "103959", 1, [("1 nvidia.com/gpu", 1)]),
    ]
    assert len(replay_of(read("a.csv", PHILLY)[0]).run().finished) == 2


SAVED = {
    "gzipped": lambda text: gzip.compress(text.encode()),
    "with a BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "with CR": lambda text: text.replace("\n", "\r"),
    "with blank lines": lambda text: "\n" + text.replace("\n", "\n\n").rstrip(),
}
SPREADSHEET = {
    "semicolons": lambda text: "sep=;\n" + text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "bars": lambda text: text.replace(",", "|"),
    "Markdown": lambda text: re.sub("(?m)^.+", r"| \g<0> |", text.replace(",", " | ").replace("\n", "\n---|---\n", 1)),
    "a repeated header": lambda text: text + text.partition("\n")[0],
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: text.replace(",", " , "),
    "quotes": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "a title, an empty column and row": lambda text: "Jobs; 2025,,\n" + text.replace("\n", ",\n") + ",,,\n",
    "a worded header": lambda text: text.partition("\n")[0].replace("_", " ").title() + text[text.index("\n") :],
}


@pytest.mark.parametrize(
    ("name", "text"), [("a.swf", SWF), ("a.csv", OWN), ("a.csv", PHILLY)], ids=["swf", "own", "ph"]
)
def test_a_file_reads_the_same_however_it_was_saved(read, name, text):
    clean = read(name, text)[0]
    for how, save in (SAVED | (SPREADSHEET if name == "a.csv" else {})).items():
        assert read(name.upper() + ".gz" * (how == "gzipped"), save(text))[0] == clean, how
    assert read("unnamed", text, format=TraceFormat(name[2:]))[0] == clean


@pytest.mark.parametrize(
    ("written", "value"),
    [
        *[(text, 1234.5) for text in ("1234,5", "1.234,5", "1,234.50", "1 234,5", "1'234.5", "1,2345E+03")],
        *[(text, 1_234_567) for text in ("1,234,567", "1.234.567", "1\u00a0234\u00a0567")],
        *[("0,125", 0.125), ("1234,567", 1234.567), ("1,5h", 5400), ("1.500", 1.5)],
        *[(text, 93_600) for text in ("1-02:00:00", "26:00:00", "1 days 02:00:00", "1 day, 2:00:00")],
        *[("01:30:00", 5400), ("1:30:05.25", 5405.25), ("0:00:01,5", 1.5)],
    ],
)
def test_a_number_that_can_mean_only_one_thing_is_read_in_any_notation(read, written, value):
    workload, _ = read("a.csv", f"arrival;duration\n0.5;{written}")
    assert workload.arrivals[0].duration == value


HEAD = "arrival,duration,pods,memory,queue\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "a.csv: is empty"),
        ("a.csv", HEAD, "a.csv: holds no job to replay"),
        ("a.csv", "0,10\n", "a.csv:1: the first row must name the columns"),
        ("a.csv", "start,duration\n", "a.csv:1: there is no column arrival; the columns are start, duration; if it"),
        ("a.csv", HEAD + "0,01:30,1,,", "column duration: '01:30': this could be hours and minutes, or minutes and"),
        ("a.csv", HEAD + "0,1-02:00,1,,", "column duration: '1-02:00': this could be hours and minutes, or minutes"),
        ("a.csv", HEAD + "0,01:60:00,1,,", "column duration: '01:60:00': seconds are needed"),
        ("a.csv", "arrival,duration,rack\n0,1,r7", "a.csv:2: column rack: 'r7': hard or yes is needed"),
        ("a.csv", "arrival,duration,Arrival\n", "a.csv:1: column 'arrival' is there twice"),
        ("a.csv", HEAD + "0,1,500,1,,\n0,1", "a.csv:2: column memory: '1': this is less than 1Mi"),
        ("a.csv", HEAD + "0,1,1,,\n0,1", "a.csv:3: has 2 cells for 5 columns"),
        ("a.csv", HEAD + '0,"1,500",1,,', "a.csv:2: column duration: '1,500': its comma could mark decimals or"),
        ("a.csv", "arrival;duration\n0;3.600", "a.csv:2: column duration: '3.600': its point could mark decimals or"),
        ("a.csv", HEAD + "2 Jan 2026,1,1,,", "a.csv:2: column arrival: '2 Jan 2026': a date and time such as"),
        ("a.csv", HEAD + "0,,1,,", "a.csv:2: column duration: is empty"),
        ("a.csv", HEAD + "0,-1,1,,", "a.csv:2: column duration: '-1': a time from 0 to"),
        ("a.csv", HEAD + "01/02/2026,1,1,,", "a.csv:2: column arrival: '01/02/2026': a date and time such as"),
        ("a.csv", HEAD + "2026-01-01,1,1,,\n5,1,1,,", "a.csv:3: column arrival: '5': a date and time such as"),
        ("a.csv", HEAD + "0,1,1e9,,", "a.csv:2: column pods: '1e9': a whole number from 1 to the limit of 100,000"),
        ("a.csv", HEAD + "0,1,100000,,\n" * 51, "a.csv:52: the jobs so far have more than the limit of 5,000,000"),
        ("a.csv", HEAD + "0,1,1,,a\n0,1,1,,A", "a.csv:3: column queue: 'A' is spelt 'a' on line 2"),
        ("a.csv", HEAD + "0,1,1,,a\n0,1,1,,\x1b[32ma\x1b[0m\0", "is spelt 'a' on line 2"),
        ("a.csv", HEAD + '0,1,1,,"a', "a.csv:2: bad CSV"),
        ("a.csv", "name,arrival,duration\na,0,1\na,0,1", "a.csv:3: line 2 has a job of the same name, 'a'"),
        ("a.csv", "arrival,duration,minimum\n0,1,2", "a.csv:2: column minimum: 2 is more than the job's 1 pod"),
        ("a.csv", OWN.encode("utf-16"), "a.csv: is not UTF-8 text"),
        ("a.csv.gz", gzip.compress(OWN.encode(), mtime=0)[:-9], "a.csv.gz: bad gzip"),
        ("a.swf", "\n" * 1_000_001 + SWF, "a.swf: has more than the limit of 1,000,000 lines"),
        ("a.swf", "1 2 3", "a.swf:1: a job has 18 fields with spaces between them, and this has 3"),
        ("a.swf", SWF.replace(" 3 600", " 1000000000 600"), "a.swf:3: field 8 (requested processors): '1000000000'"),
        ("a.swf", SWF.replace(" 100 ", " nan "), "a.swf:3: field 4 (run time): 'nan' is not -1 or a number"),
        ("a.yaml", json.dumps(pod("p", cpu=1)), "a.yaml: Pod default/p: say for how long it runs"),
        ("a.yaml", json.dumps(pod("p", annotations={"lahar.sh/duration": "soon"})), "lahar.sh/duration: 'soon': sec"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_what_cannot_be_read_is_refused_with_its_place_and_cause(read, name, content, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(name, content)


def test_unpacking_stops_at_the_limit(read, monkeypatch):
    """The end of this file is missing, so that is never reached."""
    monkeypatch.setattr(loading, "TRACE", loading.TRACE._replace(most=2**20))
    with pytest.raises(InputError, match="unpacks to more than the limit of 1 MiB"):
        read("a.swf.gz", gzip.compress(bytes(2**23))[:-9])


@pytest.mark.parametrize(
    ("before", "after", "warnings"),
    [
        ("", "Total,,30", ["a.csv:4: skipped as a row of sums; if it is a job, give it another name"]),
        ("```csv\n", "```", []),
    ],
)
def test_a_row_of_sums_or_a_markdown_fence_is_no_job(read, before, after, warnings):
    jobs = "name,arrival,duration\ntotal,0,10\nb,5,20\n"
    assert read("a.csv", before + jobs + after) == (read("a.csv", jobs)[0], warnings)


def test_slips_that_would_change_the_result_are_warned_of(read):
    assert read("a.csv", "name,arrival,duration,gpu\na,0,1,1")[1] == [
        "a.csv:1: column 'gpu' has no effect; the nearest known one is gpus",
    ]


def test_arrivals_that_may_be_a_spreadsheets_days_are_refused_unless_one_has_a_unit(read):
    with pytest.raises(InputError, match="could hold seconds or a spreadsheet's numbers of days"):
        read("a.csv", "arrival,duration\n46024.4167,60\n46035.6,60")
    assert read("a.csv", "arrival,duration\n46024s,60\n46035.6,60")[1] == []


def test_nodes_are_needed(read):
    with pytest.raises(InputError, match="there are no nodes: give --nodes"):
        read("a.csv", OWN, nodes=None)
    workload = scenario_of(job("a", 0, 1), node("node-000001", cpu=1), nodes=1)
    assert node_sizes(workload) == ["1 cpu, 512Gi memory", "8 nvidia.com/gpu, 64 cpu, 512Gi memory"]


def test_manifests_say_when_their_jobs_come_and_how_long_they_run():
    def times(**stated):
        return {f"lahar.sh/{key}": text for key, text in stated.items()}

    estimated = volcano_job(task("w", 1), name="estimated", runningEstimate="1m")
    estimated["metadata"]["annotations"] = times(arrival="10s")
    run = replay(
        node("n", cpu=1),
        queue("other"),
        gang("standing", 1, on="n", cpu=1, annotations=times(duration="100s")),
        estimated,
        gang(
            "limited", 1, cpu=1, spec={"activeDeadlineSeconds": 30}, group_fields={"annotations": times(arrival="20")}
        ),
        gang("early", 1, cpu=1, group_fields={"annotations": times(arrival="30s", duration="5s", runtime="1h")}),
        job("row", 0, 0),
        job("last", 40, 1, cpu=1),
    )
    assert waits(run) == {"row": 0, "estimated": 90, "limited": 140, "early": 160, "last": 155}


def test_submitted_manifests_come_when_they_were_created():
    def created(name, at):
        return pod(name, cpu=1, annotations={"lahar.sh/duration": "1h"}, meta={"creationTimestamp": at})

    run = replay(node("n", cpu=1), created("a", "2025-03-01T10:20:00Z"), created("b", "2025-03-01T10:00:00Z"))
    assert [(each.arrival, each.wait) for each in run.finished] == [(0, 0), (1200, 2400)]


@pytest.mark.parametrize("year", [2025, 2027])
def test_beside_a_dump_time_counts_from_when_its_last_pod_started(year):
    def dumped(name, at, **fields):
        made = {"creationTimestamp": f"{year}-{at}:00Z"}
        return pod(name, cpu=1, annotations={"lahar.sh/duration": "1h"}, meta=made, **fields)

    running = dumped("running", "06-01T10:00", on="n")
    running["status"]["startTime"] = running["metadata"]["creationTimestamp"]
    waiting = dumped("younger", "05-02T00:00"), dumped("zolder", "05-01T00:00")
    run = replay(node("n", cpu=1), running, waiting, job("row", 60, 10, cpu=1))
    assert {name.rpartition("-")[2]: wait for name, wait in waits(run).items()} == {
        "zolder": 3600,
        "younger": 7200,
        "row": 10_740,
    }


ODD = ["", "-1", "0", "7", "1e400", "1e-9", "nan", "1.5", '"', ",", ";", "\n", "\0", "a/b", "é", "9" * 400, "2562047h"]
ODD += ["9999-12-31 23:59:59-23:59", "2026-13-01", "2026-01-01T00:00:00.0001+01:00", "1Ei", "٣", "1_0", "root"]


@pytest.mark.parametrize(
    ("name", "text"), [("a.swf", SWF), ("a.csv", OWN), ("a.csv", PHILLY)], ids=["swf", "own", "ph"]
)
@examples(80)
@given(data=st.data())
def test_any_change_to_a_trace_gives_figures_or_our_own_error(read, name, text, data):
    words = re.split(r"([\s,]+)", text)
    for place in data.draw(st.lists(st.integers(0, len(words) - 1), min_size=1, max_size=2)):
        words[place] = data.draw(st.sampled_from(ODD) | st.text(max_size=3))
    changed = st.just("".join(words))
    with suppress(InputError):
        run = replay_of(read(name, data.draw(changed | garbled(st.just(text)) | st.text()))[0]).run()
        assert len(run.finished) + len(run.unfinished) == run.jobs
        assert 0 <= run.utilization <= 1.000001


def test_an_accent_is_the_same_however_it_is_encoded(read):
    workload, _ = read("a.csv", HEAD + "0,1,1,,caf\u00e9\n0,1,1,,cafe\u0301")
    assert {each.group.spec.queue for each in workload.arrivals} == {"caf\u00e9"}
