"""Pivot long tables, which have one row for each value, into wide ones."""
