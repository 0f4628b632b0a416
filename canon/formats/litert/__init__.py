"""LiteRT's flatbuffer: from a graph to a list of built-in operators, and from that to a file."""
