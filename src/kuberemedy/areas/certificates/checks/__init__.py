"""Finds the certificates that fail, or soon will."""
