"""Quantization as a rewrite of the graph. `quantizer.Quantizer` joins the steps, and knows no runtime."""

# Ends the name of a tensor that is the model's tensor of that name, but for a factor on each channel.
EQUALIZED = ".equalized"
