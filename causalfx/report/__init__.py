"""Tables and plots, from plain numbers and labels."""
