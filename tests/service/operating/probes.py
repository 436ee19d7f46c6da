"""What an operator can ask of a running process."""

import json
import re

import urllib3

from testbed.control_plane import LOOPBACK
from testbed.waiting import eventually

METRICS = ("--enable-metrics=true", "--listen-address=127.0.0.1:0")
HEALTH = ("--enable-healthz=true", "--healthz-address=127.0.0.1:0")


def probe(process, path, **pool):
    process.wait_for("/healthz")
    server = re.search(r"serving (\S+)/healthz", process.log)[1]
    answer = urllib3.PoolManager(**pool).request("GET", server + path, retries=False)
    return answer.status, answer.data.decode()


def records(process, event):
    """Under `--log-format=json`, where every line must be JSON."""
    lines = map(json.loads, process.log.rpartition("\n")[0].splitlines())
    return [line for line in lines if line.get("event") == event]


PAGE = f"--page-address={LOOPBACK}:0"


def address_in(log):
    return re.search(r"serving (http://\S+/)$", log, re.MULTILINE)[1]


def wait_page(process, *texts):
    process.wait_for("read the cluster")

    def showing():
        page = urllib3.request("GET", address_in(process.log)).data.decode()
        return page if all(text in page for text in texts) else None

    return eventually(showing, f"{texts} on the page")
