"""The process that runs beside every job.

It uses the standard library alone, and little of that: every job waits for our imports and pays
for their memory. `re`, `enum`, `typing` and `dataclasses` together would double both.
"""
