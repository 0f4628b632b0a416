"""What each frontend's ops mean, in primitives."""
