from testbed.waiting import eventually

PLAIN = "actions: allocate\ntiers: [{plugins: [{name: gang}]}]\n"
READINGS = "GET /apis/metrics.k8s.io/"


def test_a_reload_starts_and_changes_the_polling_of_node_load(lahar, proxy, tmp_path):
    (file := tmp_path / "scheduler.conf").write_text(PLAIN)
    process = lahar(f"--scheduler-conf={file}")
    process.wait_for("scheduling")
    assert proxy.count(READINGS) == 0
    file.write_text(PLAIN + "metrics: {type: metrics_server, interval: 1h}")
    eventually(lambda: proxy.count(READINGS) == 1, "one reading")
    file.write_text(PLAIN + "metrics: {type: metrics_server, interval: 10ms}")
    eventually(lambda: proxy.count(READINGS) > 3, "more readings")
