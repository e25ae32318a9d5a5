"""Runs a command's tasks, on Spark or in-process, and holds its output directory so that it can resume."""
