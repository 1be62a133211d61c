"""What the service says about the node: the machine ad, the metrics and the log."""
