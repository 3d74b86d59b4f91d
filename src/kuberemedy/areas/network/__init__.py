"""Tries the cluster's paths with real packets, and explains the first hop that fails."""
