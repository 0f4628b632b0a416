"""Convert PaddlePaddle models without Paddle."""

__version__ = "0.1.0"
