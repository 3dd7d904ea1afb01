"""Diagnostics and sensitivity, in the user's names."""
