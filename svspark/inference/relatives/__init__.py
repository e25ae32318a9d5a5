"""The covariance and tail probabilities of related samples' scores. See docs/structure.md."""
