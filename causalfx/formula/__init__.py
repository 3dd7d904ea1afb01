"""From a formula and a data frame to a frozen design. Every check of the input is here."""
