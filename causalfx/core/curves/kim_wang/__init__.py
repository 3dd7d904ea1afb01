"""Two-stage kernel ridge regression as Kim and Wang published it."""
