import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # tests run side by side
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import pytest

from tests.kit import Network


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail a test that skips, but for absent data.")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _unskipped((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _unskipped((yield), collector.config)


def _unskipped(report, config):
    if report.skipped and config.getoption("--no-skips") and not hasattr(report, "wasxfail"):
        *_, reason = report.longrepr
        if "public data" not in reason:
            report.outcome, report.longrepr = "failed", f"Only absent public data excuses a test. {reason}"
    return report


@pytest.fixture
def network(tmp_path):
    """A running coordinator with no sites yet."""
    with Network(tmp_path) as running:
        yield running
