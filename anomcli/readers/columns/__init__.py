"""Column names, types and roles, and parsers for numbers, times and categories."""
