"""`condor-hooks report`: how many runs ended in each way, and the patterns among them."""
