"""Reads Paddle's two formats, and their weights."""
