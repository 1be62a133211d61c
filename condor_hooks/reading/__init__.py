"""Job ads from files, event logs and schedds, and what they record about each run."""
