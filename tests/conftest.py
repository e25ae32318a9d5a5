import os
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the tests that need the public data, so that `-m "not public_data"` leaves them out."""
    for item in items:
        if "public_data" in item.fixturenames:
            item.add_marker("public_data")


def _fail_if_skipped(report):
    """In CI, a test that does not run is a failure."""
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"A test may not skip in CI. {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))


@pytest.fixture(scope="session")
def public_data():
    """Public data sets with known answers, which live beside the checkout and not in it."""
    if not (SHARED / "data").is_dir():
        pytest.skip("the public data sets are not beside this checkout")
    return SHARED / "data"


@pytest.fixture(scope="session")
def spark():
    """One local session for the whole suite; commands run in-process pick it up."""
    from svspark.execution.spark.session import get_session

    session = get_session("local[2]")
    if session.sparkContext.master != "local[2]":  # a command of an earlier test has started its own
        session.stop()
        session = get_session("local[2]")
    yield session
    session.stop()


@pytest.fixture(scope="session")
def cohort(spark, tmp_path_factory):
    """A folder with `genotypes` (a store of 2,000 people and 1,500 variants), pheno.tsv and truth.tsv."""
    import svspark

    return Path(svspark.simulate(samples=2000, variants=1500, pcs=2, out=tmp_path_factory.mktemp("cohort")))
