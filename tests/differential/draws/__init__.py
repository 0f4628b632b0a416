"""One module a family. Each is imported under a Paddle Python only."""
