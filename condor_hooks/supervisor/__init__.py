"""The process that runs beside every job, as the job's user. Standard library only.

wrapper.py imports all of it before the job starts. An upgrade under a running job therefore cannot
mix two versions in one supervisor.
"""
