"""A thin layer over Linux: system calls, /proc and cgroups. Standard library only."""
