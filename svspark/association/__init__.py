"""From a trait and a block of genotypes to result rows: filters, fits, statuses. Needs no Spark."""
