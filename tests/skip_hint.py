"""A pytest plugin that ends a run with one line on how to run the tests that skipped for want of a program."""

import re

# Each command, with what a skip's reason has in it if that command is the remedy.
_REMEDIES = {
    "tests/system_packages.sh test": re.compile(r"Chromium|RTSP|rsync|strace|systemd|iproute2|g\+\+|C compiler"),
    "make bindings": re.compile("make bindings"),
    "make test-opencv": re.compile("OpenCV has no GStreamer"),
}


def pytest_unconfigure(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter is None:
        return
    reasons = []
    for report in reporter.stats.get("skipped", []):
        _path, _line, reason = report.longrepr
        reasons.append(reason)
    commands = [f"`{command}`" for command, sign in _REMEDIES.items() if any(map(sign.search, reasons))]
    if commands:
        reporter.write_line(f"Some tests skipped for want of a program. To get them, run {' and '.join(commands)}.")
