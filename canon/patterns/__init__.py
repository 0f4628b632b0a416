"""Rewrites that clean a primitive graph. `driver` applies them, and each other file holds one idea."""
