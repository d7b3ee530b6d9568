"""The fitted model, its views, and its file."""
