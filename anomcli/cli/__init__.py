"""The command line. Commands import lazily, so that --help loads neither NumPy nor Polars."""
