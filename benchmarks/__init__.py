"""Measure canon beside the other converters. Run `python -m benchmarks --help`."""
