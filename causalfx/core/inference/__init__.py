"""From influence to covariances, intervals and tests."""
