"""The work of `tune`, with no printing."""
