import pytest

from svspark.io.tables import columns


@pytest.fixture(autouse=True)
def disable_redaction(monkeypatch):
    """These tests check the labels of tables with a few rows. test_privacy.py overrides this fixture."""
    monkeypatch.setattr(columns, "MIN_NAMED_LEVEL_SAMPLES", 1)
