"""Judges an ONNX file, or a bundle, against the Paddle model that it should equal."""

from canon.verification.driver import verify
from canon.verification.results import Verification

__all__ = ["Verification", "verify"]
