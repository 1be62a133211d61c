"""A throwaway QEMU guest with a real HTCondor pool and this package, installed from its wheel."""
