"""The `condor-hooks` command."""
