"""Fits of the outcome and the treatment, and the scores that are made from them."""
