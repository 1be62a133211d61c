"""`condor-hooks check`. Each check takes the node and yields findings; survey.py lists them."""
