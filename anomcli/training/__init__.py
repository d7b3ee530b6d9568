"""Read training data and fit a model to it. Nothing here prints."""
