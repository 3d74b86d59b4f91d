"""Programs that run on a node in place of Kubernetes' own, with the standard library alone."""
