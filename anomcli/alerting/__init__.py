"""Incident tracking: turns scored rows into alerts and finished incidents."""
