"""From observations to a verdict, without I/O. Start reading at decide.py."""
