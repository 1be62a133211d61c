"""The process that runs beside every job, as the job's user. Standard library only.

wrapper.py imports all of it before the job starts. An upgrade under a running job therefore cannot
mix two versions in one supervisor.

Every job waits for those imports. That is why the records here and in the layers below are named
tuples: frozen dataclasses take a third longer to load.
"""
