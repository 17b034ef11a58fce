"""The `deepxplore` fixture. Every pytest start imports this module, so it imports next to nothing.

PYTEST_DONT_REWRITE
"""

from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from deepxplore_py.pytest_plugin.checks import Checks

OPTIONS = {
    "seed": ("N", "0", "the random seed of the search"),
    "effort": ("default|thorough", "default", "how long to try on each seed"),
    "device": ("DEVICE", "cpu", "where to compute"),
    "out": ("DIR", ".deepxplore/runs", "where each test's latest run and report go"),
    "corpus": ("DIR", ".deepxplore/corpus", "where failing inputs are stored"),
}
"""Each is --deepxplore-NAME, and deepxplore_NAME in the ini file: (metavar, default, help)."""


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("deepxplore", "differential testing of neural networks")
    for name, (metavar, default, purpose) in OPTIONS.items():
        text = f"{purpose} (default: {default})"
        group.addoption(f"--deepxplore-{name}", metavar=metavar, help=text)
        parser.addini(f"deepxplore_{name}", text, default=default)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "deepxplore(**options): a test of neural networks; the options, such as seed and effort, "
        "go to its searches. Every test that uses the deepxplore fixture gets this marker.",
    )


def pytest_itemcollected(item: pytest.Item) -> None:
    if "deepxplore" in getattr(item, "fixturenames", ()):
        item.add_marker("deepxplore")


@pytest.fixture
def deepxplore(request: pytest.FixtureRequest) -> "Checks":
    """assert_no_worse, assert_agree, assert_robust, assert_coverage and assert_certified."""
    from deepxplore_py.pytest_plugin.checks import Checks
    from deepxplore_py.pytest_plugin.context import Context

    return Checks(Context.of(request.node))


def pytest_terminal_summary(terminalreporter: Any) -> None:
    # From the reports' properties, since under xdist the tests ran in other processes.
    lines = sorted(
        f"{report.nodeid}: {value}"
        for reports in terminalreporter.stats.values()
        for report in reports
        if getattr(report, "when", None) == "call"
        for name, value in getattr(report, "user_properties", ())
        if str(name).startswith("deepxplore.") and name.endswith(".summary")
    )
    if lines:
        terminalreporter.section("deepxplore")
        for line in lines:
            terminalreporter.line(line)
