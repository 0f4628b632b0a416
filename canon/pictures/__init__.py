"""Pictures as a model's input: decoding them, and the steps that prepare them, as a graph of primitives."""

# What the nodes of steps that are put into a graph give as their origin.
PREPROCESSING_OP = "preprocessing"
