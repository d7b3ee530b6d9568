"""The work of `report`, with no printing."""
