"""Simulated cohorts and power."""
