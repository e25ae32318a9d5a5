"""Construction of traits and covariates from a study's tables."""
