"""What Paddle's ops mean, in primitives. Each file holds one family."""
