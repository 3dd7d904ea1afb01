"""Rules for whom to treat, and what they gain."""
