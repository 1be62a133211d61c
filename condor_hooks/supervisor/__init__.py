"""The process that runs beside every job.

It uses the standard library alone, and little of that: every job waits for our imports and pays
for their memory. `re`, `enum`, `typing` and `dataclasses` together would double both. Even
`os` is spared: `posix` has the same system calls, and kernel/files.py what we need of the rest.
"""
