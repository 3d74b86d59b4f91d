"""Finds why a kubelet or a runtime does not work."""
