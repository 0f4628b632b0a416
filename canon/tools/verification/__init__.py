"""Judges a converted file, or a bundle, against the model that it should equal."""

from canon.tools.verification.driver import verify
from canon.tools.verification.results import Verification

__all__ = ["Verification", "verify"]
