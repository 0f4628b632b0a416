"""Files out: one package for each format."""
