"""The Python side of the starter hooks. Standard library only."""
