"""The components, and what their nodes report."""
