"""The model families and their common components."""
