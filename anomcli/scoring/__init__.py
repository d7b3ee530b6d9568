"""The work of `score`, with no printing."""
