"""Readers for delimited text and JSON Lines: layout detection, block reading and parsing."""
