"""Plans the edits and the restarts."""
