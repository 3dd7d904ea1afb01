"""Overlap, the first stage's fit, and sensitivity to unmeasured confounding."""
