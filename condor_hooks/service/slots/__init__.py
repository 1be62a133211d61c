"""Each slot's job, its cgroups, and what the job leaves behind."""
