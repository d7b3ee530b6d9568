"""The read loop: pivot, map columns, group rows, update series state and score."""
