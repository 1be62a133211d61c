"""From evidence to a verdict, without I/O. Imports neither the kernel nor the condor layer."""
