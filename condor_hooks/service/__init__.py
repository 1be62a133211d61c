"""The node service: the part that needs root."""
