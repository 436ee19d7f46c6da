"""The chart's rules in a real Prometheus. Each story is twenty minutes of one replica's series."""

import re
import time
from math import inf

from testbed.helm import NAMESPACE, RELEASE, render, render_agent, render_controller, render_dashboard
from testbed.prometheus import Series, prometheus
from tests.manual.pages import PAGES

MINUTES = 20
HEALTHY = {
    "up": 1,
    "lahar_leader": 1,
    "lahar_configuration_stale": 0,
    "lahar_history_failing": 0,
    "lahar_audit_mismatches_total": 1,  # Long ago, as are the next.
    "lahar_foreign_binds_total": 5,
    "lahar_binds_total outcome=refused": 5,
    "lahar_binds_total outcome=bound": range(MINUTES),
    "lahar_evictions_total outcome=accepted action=preempt": range(MINUTES),
    "lahar_eviction_budget_used": 7,
    "lahar_eviction_budget_limit": inf,
    "lahar_queue_oldest_wait_seconds queue_name=default": 3600,
    "lahar_eviction_brake action=preempt setting=on": 1,
    "lahar_broken_gangs queue_name=default": 0,
    "lahar_maintenance_nodes state=under_way": 3,
    "lahar_maintenance_nodes state=invalid": 0,
}
STORIES = [
    ({}, []),
    ({"lahar_eviction_budget_used": 0, "lahar_eviction_budget_limit": 0}, []),
    ({"up": 0}, ["LaharReplicaIsDown"]),
    ({"lahar_leader": 0}, ["LaharHasNoLeader"]),
    ({"lahar_leader": []}, ["LaharHasNoLeader"]),
    ({"lahar_configuration_stale": 1}, ["LaharConfigurationIsRefused"]),
    ({"lahar_history_failing": 1}, ["LaharHistoryIsNotStored"]),
    ({"lahar_plugin_failures_total plugin=drf": [1, 1]}, ["LaharPluginFails"]),
    ({"lahar_audit_mismatches_total": [0] * 18 + [1, 1]}, ["LaharMissedAJob"]),
    ({"lahar_foreign_binds_total": range(MINUTES)}, ["LaharIsNotAlone"]),
    ({"lahar_device_clashes_total": range(MINUTES)}, ["LaharDevicesClash"]),
    ({"lahar_binds_total outcome=refused": range(MINUTES)}, ["LaharBindsAreRefused"]),
    ({"lahar_evictions_total outcome=failed action=preempt": range(MINUTES)}, ["LaharEvictionsFail"]),
    ({"lahar_eviction_budget_limit": 7}, ["LaharEvictionBudgetIsSpent"]),
    ({"lahar_eviction_brake action=reclaim setting=off": 1}, ["LaharBrakeIsLeftOn"]),
    ({"lahar_broken_gangs queue_name=default": 1}, ["LaharGangStaysBroken"]),
    ({"lahar_maintenance_nodes state=invalid": 1}, ["LaharMaintenanceIsInvalid"]),
    ({"lahar_queue_oldest_wait_seconds queue_name=default": 7 * 3600}, ["LaharQueueWaitsLong"]),
]
HEALTHY_AGENT = {
    "up": 1,
    "lahar_agent_pods measured=true": 9,
    "lahar_agent_pods measured=false": 0,
    "lahar_agent_pressure dry_run=false": 1,
    "lahar_agent_pressure dry_run=true": 2,
    "lahar_evictions_total outcome=accepted action=memory": range(MINUTES),
}
AGENT_STORIES = [
    ({}, []),
    ({"up": 0}, ["LaharAgentIsDown"]),
    ({"lahar_agent_pods measured=true": 0}, ["LaharAgentSeesNoPod"]),
    ({"lahar_agent_summary_timestamp_seconds": 0}, ["LaharAgentSeesNoDisk"]),
    ({"lahar_agent_plugin_failures_total plugin=watermarks": [1, 1]}, ["LaharAgentPluginFails"]),
    ({"lahar_evictions_total outcome=failed action=memory": range(MINUTES)}, ["LaharAgentEvictionsFail"]),
    ({"lahar_agent_pressure dry_run=false": 2}, ["LaharNodeStaysUnderPressure"]),
]
HEALTHY_CONTROLLER = {
    "lahar_controller_leader": 1,
    "lahar_controller_standing_by": 0,
    "lahar_controller_failures_total": 1,
}
CONTROLLER_STORIES = [
    ({}, []),
    ({"lahar_controller_leader": 0}, ["LaharControllerHasNoLeader"]),
    ({"lahar_controller_standing_by": 1}, ["LaharControllerStandsBy"]),
    ({"lahar_controller_failures_total": range(MINUTES)}, ["LaharControllerFails"]),
]


def series_of(story, job, now):
    """A number holds throughout. Other values are those of the last minutes."""
    for title, values in story.items():
        name, *labels = title.split()
        values = [values] * MINUTES if isinstance(values, int | float) else values
        if samples := {now - 60 * (len(values) - i): value for i, value in enumerate(values)}:
            own = dict(label.split("=") for label in labels)
            yield Series({"__name__": name, "job": job, "namespace": NAMESPACE} | own, samples)


def check_stories(folder, rule, own_job, healthy, stories):
    now = int(time.time())
    with prometheus(folder, rules=rule["spec"]) as server:
        loaded = {rule["name"]: rule["query"] for rule in server.rules()}
        assert loaded.keys() == {alert for _, alerts in stories for alert in alerts}
        for rule in server.rules():
            section = PAGES["runbook.md"].split(f"\n### {rule['name']}\n")[1].partition("\n#")[0]
            assert rule["annotations"]["description"].split() == re.sub(r"\[([^]]*)\]\(.*?\)", r"\1", section).split()
            assert "runbook_url" not in rule["annotations"]
        for number, (story, expected) in enumerate(stories):
            job = f"story-{number}"
            server.write(series_of(healthy | story, job, now))
            queries = {name: query.replace(f'job="{own_job}"', f'job="{job}"') for name, query in loaded.items()}
            assert [name for name, query in queries.items() if server.query(query, now)] == expected


def test_each_alert_tells_of_its_own_trouble_and_of_no_other(binaries, tmp_path):
    check_stories(tmp_path, render(monitoring={"enabled": True})["PrometheusRule"], RELEASE, HEALTHY, STORIES)


def test_so_does_each_of_the_agent(binaries, tmp_path):
    release = render_agent("alerts", "daemonset", is_monitored=True)
    job = "{namespace}/{name}".format(**release["PodMonitor"]["metadata"])
    healthy = HEALTHY_AGENT | {"lahar_agent_summary_timestamp_seconds": time.time()}
    check_stories(tmp_path, release["PrometheusRule"], job, healthy, AGENT_STORIES)


def test_so_does_each_of_the_job_controller_whose_monitor_finds_its_port(binaries, tmp_path):
    release = render_controller(monitoring={"enabled": True})
    monitor, pod = release["PodMonitor"], release["Deployment"]["spec"]["template"]
    job = "{namespace}/{name}".format(**monitor["metadata"])
    check_stories(tmp_path, release["PrometheusRule"], job, HEALTHY_CONTROLLER, CONTROLLER_STORIES)
    [container], [endpoint] = pod["spec"]["containers"], monitor["spec"]["podMetricsEndpoints"]
    ports = {each["name"]: each["containerPort"] for each in container["ports"]}
    assert f"--listen-address=:{ports[endpoint['port']]}" in container["args"]
    assert monitor["spec"]["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()


def test_the_runbook_s_address_and_the_dashboard_s_place_can_be_set(binaries):
    [group] = render(monitoring={"enabled": True, "runbookUrl": "https://wiki/l"})["PrometheusRule"]["spec"]["groups"]
    assert group["rules"][0]["annotations"]["runbook_url"] == "https://wiki/l#laharreplicaisdown"
    assert render_dashboard()["metadata"]["labels"]["grafana_dashboard"] == "1"
    metadata = render_dashboard(namespace="grafana", labels={"board": "yes"})["metadata"]
    assert (metadata["namespace"], metadata["labels"]["board"]) == ("grafana", "yes")


def test_the_monitor_finds_the_service_whose_name_the_rules_take_for_the_job(binaries):
    release = render(monitoring={"enabled": True})
    service, monitor = release["Service"], release["ServiceMonitor"]["spec"]
    assert service["metadata"]["name"] == RELEASE
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert [each["port"] for each in monitor["endpoints"]] == [each["name"] for each in service["spec"]["ports"]]
    pod = release["Deployment"]["spec"]["template"]
    assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
