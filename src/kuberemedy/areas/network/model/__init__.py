"""The nodes and pods, the paths between them, and what the probes found."""
