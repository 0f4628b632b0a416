"""The closed set of ops that back ends know. Each file holds one family."""
