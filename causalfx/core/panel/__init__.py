"""Effects within the levels of fixed effects."""
