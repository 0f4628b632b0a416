"""Random models that real Paddle saves and runs, compared with canon. See README.md."""
