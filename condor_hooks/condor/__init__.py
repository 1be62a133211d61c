"""A thin layer over HTCondor's formats and tools. Standard library only."""
