"""What an operator can ask of a running process."""

import json
import re

import urllib3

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
