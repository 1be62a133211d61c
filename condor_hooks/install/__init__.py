"""What `condor-hooks configure` writes, and how it reads the site's configuration."""
