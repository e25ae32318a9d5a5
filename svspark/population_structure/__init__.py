"""Population structure: sample checks, kinship and principal components."""
