"""Model-independent fits and tests of blocks of variants, for any `Likelihood`."""
