"""Readers for the formats that are not line-oriented text."""
