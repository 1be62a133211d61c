"""What the kernel tells root about every process: its birth, signals and end."""
