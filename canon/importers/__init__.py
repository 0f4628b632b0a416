"""Readers of model files. Only this package knows file formats."""
