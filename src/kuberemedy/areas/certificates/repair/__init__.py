"""Plans the renewals."""
