"""Each check names a fault, and the failed probes that it explains."""
