"""What the calls return: the core's numbers, in the user's names and units."""
