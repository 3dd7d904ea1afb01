"""The result of subgroups() and partition()."""
