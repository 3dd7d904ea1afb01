"""One file for each way to estimate a dose-response curve, and the parts they share."""
