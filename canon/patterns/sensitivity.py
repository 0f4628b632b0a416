from canon.analysis.sensitivity import (
    LAYERS as LAYERS,
    is_sensitive as is_sensitive,
    is_trained_layer as is_trained_layer,
    mark_sensitive as mark_sensitive,
)
from canon.patterns.matching import LAST_DIGIT_MATTERS as LAST_DIGIT_MATTERS
