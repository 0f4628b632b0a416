"""Targets: a legality test, and bridges that rewrite what is illegal into what is legal."""
