"""Measurements on the lab. Each runs as `python -m benchmarks.NAME`, as root."""
