"""Recursive partitioning, and the effects and intervals of its groups."""
