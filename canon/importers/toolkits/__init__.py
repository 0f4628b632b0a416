"""Reads how a model takes pictures from the file that its toolkit exports beside it."""
