"""A real Firefox without a screen, driven over WebDriver. It can reach files and loopback, and nothing else."""

import base64
import os
import re
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import urllib3

from testbed.binaries import Suite, find_binaries
from testbed.waiting import eventually

# conda-forge's Firefox counts on the machine for GTK, which brings the fonts, and for ALSA. A server has neither.
FIREFOX = Suite(
    "firefox-157.0", ("firefox==157.0", "geckodriver==0.37.1", "gtk3", "alsa-lib"), ("firefox", "geckodriver")
)

KEYS = {
    "Tab": "\ue004",
    "End": "\ue010",
    "Home": "\ue011",
    "Left": "\ue012",
    "Up": "\ue013",
    "Right": "\ue014",
    "Down": "\ue015",
}

_LOOPBACK = "127.0.0.1"
_SWITCHED_OFF = (
    "app.normandy.enabled",
    "app.update.auto",
    "browser.newtabpage.enabled",
    "browser.region.update.enabled",
    "browser.safebrowsing.malware.enabled",
    "browser.safebrowsing.phishing.enabled",
    "datareporting.healthreport.uploadEnabled",
    "datareporting.policy.dataSubmissionEnabled",
    "dom.ipc.processPrelaunch.enabled",
    "dom.push.connection.enabled",
    "extensions.update.enabled",
    "fission.autostart",
    "media.gmp-manager.updateEnabled",
    "network.captive-portal-service.enabled",
    "network.connectivity-service.enabled",
    "network.proxy.allow_bypass",
    "network.proxy.failover_direct",
    "toolkit.telemetry.enabled",
)
_PREFERENCES = dict.fromkeys(_SWITCHED_OFF, False) | {"network.dns.disabled": True, "network.trr.mode": 5}


class BrowserError(Exception):
    """The WebDriver has refused a command."""


class Browser:
    """One session of the browser."""

    def __init__(self, session: str) -> None:
        self._session = session

    def open(self, page: Path | str, *, width: int = 1280, height: int = 900) -> None:
        self.resize(width, height)
        self._post("url", url=page.as_uri() if isinstance(page, Path) else page)

    def run(self, script: str, *arguments: object) -> Any:
        return self._post("execute/sync", script=script, args=arguments)

    def texts(self, selector: str) -> list[str]:
        """Returns what a reader sees of each element that is shown, with its spaces squeezed."""
        found = "[...document.querySelectorAll(arguments[0])].filter(each => each.checkVisibility())"
        return [" ".join(text.split()) for text in self.run(f"return {found}.map(each => each.innerText)", selector)]

    def click(self, selector: str) -> None:
        # Typing scrolls with the next frame, which would take the element from under the pointer.
        self.run("return new Promise(painted => requestAnimationFrame(() => requestAnimationFrame(painted)))")
        self._post(f"{self._element(selector)}/click")

    def type(self, selector: str, text: str) -> None:
        """Types the text in place of what is there."""
        self.run("document.querySelector(arguments[0]).select()", selector)
        self._post(f"{self._element(selector)}/value", text=f"\ue003{text}")  # It begins with a backspace.

    def press(self, *keys: str) -> None:
        """Presses keys where the focus is. Each is one of `KEYS`."""
        strokes = [{"type": kind, "value": KEYS[key]} for key in keys for kind in ("keyDown", "keyUp")]
        self._post("actions", actions=[{"type": "key", "id": "keyboard", "actions": strokes}])

    def resize(self, width: int, height: int = 900) -> None:
        self._post("window/rect", width=width, height=height)

    def picture(self) -> bytes:
        """Returns a PNG of the whole page."""
        return base64.b64decode(_call("GET", f"{self._session}/moz/screenshot/full"))

    def _element(self, selector: str) -> str:
        [reference] = self._post("element", using="css selector", value=selector).values()
        return f"element/{reference}"

    def _post(self, command: str, **body: object) -> Any:
        return _call("POST", f"{self._session}/{command}", body)


@contextmanager
def browser(folder: Path) -> Iterator[Browser]:
    """Starts a browser, whose profile and log go into `folder`."""
    programs, log = find_binaries(FIREFOX), folder / "geckodriver.log"
    environment = os.environ | {"HOME": str(folder), "LD_LIBRARY_PATH": str(programs.parent / "lib")}
    command = [programs / "geckodriver", f"--host={_LOOPBACK}", "--port=0", "--websocket-port=0"]
    with (
        log.open("w") as output,
        socket.socket() as dead_end,
        subprocess.Popen(
            [*command, f"--profile-root={folder}"], env=environment, stdout=output, stderr=output
        ) as driver,
    ):
        try:
            # Whatever is not for loopback goes to a proxy that does not listen.
            dead_end.bind((_LOOPBACK, 0))
            proxy = f"{_LOOPBACK}:{dead_end.getsockname()[1]}"
            address = eventually(lambda: re.search(r"Listening on (\S+)\n", log.read_text()), "geckodriver")[1]
            wanted = {
                "proxy": {"proxyType": "manual", "httpProxy": proxy, "sslProxy": proxy},
                "moz:firefoxOptions": {"binary": str(_firefox(programs)), "args": ["-headless"], "prefs": _PREFERENCES},
            }
            begun = _call("POST", f"http://{address}/session", {"capabilities": {"alwaysMatch": wanted}})
            session = f"http://{address}/session/{begun['sessionId']}"
            try:
                yield Browser(session)
            finally:
                _call("DELETE", session)
        finally:
            driver.terminate()


def _firefox(programs: Path) -> Path:
    """Finds the real program: conda-forge's `firefox` is a script, which geckodriver refuses."""
    real = programs / "FirefoxApp" / "firefox"
    return real if real.exists() else programs / "firefox"


def _call(method: str, url: str, body: object = None) -> Any:
    response = urllib3.request(method, url, json=body, timeout=150, retries=False)
    value = response.json()["value"]
    if response.status != 200:
        raise BrowserError(f"{value['error']}: {value['message']}")
    return value
