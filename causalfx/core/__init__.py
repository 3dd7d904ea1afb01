"""The estimators. They take arrays and return frozen numbers, and know no column names."""
