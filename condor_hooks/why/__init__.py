"""`condor-hooks why`: what happened to a job or a DAG, and what to do about it."""
