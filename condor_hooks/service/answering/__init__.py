"""The service's socket, and its answers to supervisors."""
