"""Parse the file with Polars and do nothing else: the lower bound on the time."""

import sys

import polars as pl

pl.read_csv(sys.argv[1])
