"""The steps that change a node's network settings."""
