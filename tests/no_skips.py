"""A pytest plugin that fails each test that skips, for runs that must not pass because a prerequisite is missing.

Usage: python -m pytest -p tests.no_skips
"""

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _failed_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _failed_if_skipped((yield))


def _failed_if_skipped(report):
    if report.skipped and not hasattr(report, "wasxfail"):
        _, _, reason = report.longrepr
        report.outcome, report.longrepr = "failed", f"This test may not be skipped: {reason.removeprefix('Skipped: ')}"
    return report
