"""Starting a command in a PID namespace and a cgroup of its own. Standard library only.

The supervisor starts every job this way, and `check` tries the same code.
"""
