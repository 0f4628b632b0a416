"""Reads a model's outputs as the answer that its user wants, and measures how far two answers agree.

wanted = [wanted_from(model, sample) for sample in samples]
total = agreement(model.reader(wanted[0]), wanted, candidate)
"""

from canon.answers.boxes import Boxes
from canon.answers.choice import AnyReader, choose_reader, reader_against
from canon.answers.reader import Agreement, Outputs, Reader, pooled
from canon.answers.runnable import Result, Runnable, agreement, paired, wanted_from
from canon.answers.scores import Mask, Tensors

__all__ = [
    "Agreement",
    "AnyReader",
    "Boxes",
    "Mask",
    "Outputs",
    "Reader",
    "Result",
    "Runnable",
    "Tensors",
    "agreement",
    "choose_reader",
    "paired",
    "pooled",
    "reader_against",
    "wanted_from",
]
