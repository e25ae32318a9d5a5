"""Readers of phenotype, covariate and sample tables."""
