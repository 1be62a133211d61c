"""How each run has ended, and the verdict on one whose supervisor was killed."""
