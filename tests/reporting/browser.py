"""Headless Chromium, driven over its DevTools pipe."""

import json
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--remote-debugging-pipe"),
    "--host-resolver-rules=MAP * ~NOTFOUND",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
)


class Tab:
    def __init__(self, process):
        self._process = process
        self._buffer = b""
        self._session = {}
        self.events = []
        target = self.call_method("Target.createTarget", url="about:blank")
        self._session = self.call_method("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Network", "Runtime", "Log"):
            self.call_method(f"{domain}.enable")

    def _receive_message(self):
        while b"\0" not in self._buffer:
            data = self._process.stdout.read1(1 << 20)
            assert data, "Chromium has exited"
            self._buffer += data
        text, _, self._buffer = self._buffer.partition(b"\0")
        self.events.append(message := json.loads(text))
        return message

    def call_method(self, method, **params):
        request = {"id": 1, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while "id" not in (message := self._receive_message()):
            pass
        return message["result"]

    def get_events(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def open_page(self, file):
        self.events.clear()
        self.call_method("Page.navigate", url=file.as_uri())
        while not self.get_events("Page.loadEventFired"):
            self._receive_message()

    def evaluate(self, expression):
        return self.call_method("Runtime.evaluate", expression=expression, returnByValue=True)["result"].get(
            "value"
        )

    def get_console_events(self):
        """Return the events that the developer console would show, and those of any dialog."""
        kinds = ("Log.entryAdded", "Runtime.exceptionThrown", "Runtime.consoleAPICalled")
        return [event for kind in (*kinds, "Page.javascriptDialogOpening") for event in self.get_events(kind)]

    def get_requested_urls(self):
        urls = (event["request"]["url"] for event in self.get_events("Network.requestWillBeSent"))
        return [url for url in urls if not url.startswith("data:")]


@contextmanager
def open_tab():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        # Chromium reads commands from descriptor 3 and answers on 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", CHROMIUM, *_FLAGS]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([*command, f"--user-data-dir={profile}"], **pipes) as process:
            try:
                yield Tab(process)
            finally:
                process.terminate()
