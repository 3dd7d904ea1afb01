"""The result of dose_response()."""
