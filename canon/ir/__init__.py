"""The graph that every stage takes and gives, with its types and symbolic sizes."""
