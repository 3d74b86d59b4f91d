"""Finds why a component does not start."""
