"""Questions about a graph of primitives. An analysis changes nothing, and a target keeps only its policy."""
