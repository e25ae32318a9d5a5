"""The polygenic model, whose scores a scan takes as covariates. docs/polygenic.md gives the method."""
