"""Each primitive in LiteRT's built-in operators, one file a family. Importing this registers them."""

from canon.formats.litert.forms import control, elementwise, images, indexing, movement, products, quantized, reductions

__all__ = ["control", "elementwise", "images", "indexing", "movement", "products", "quantized", "reductions"]
