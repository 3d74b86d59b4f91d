"""What a node holds, and what each certificate is for."""
