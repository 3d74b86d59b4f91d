"""Plans the edits of the manifests."""
