"""Ops that are refused by name, each with what to do instead."""

from __future__ import annotations

from typing import Any, NoReturn

from canon.builder import Builder
from canon.errors import Unsupported
from canon.registry import handler, onnx

_STRINGS = "RegexFullMatch StringConcat StringNormalizer StringSplit TfIdfVectorizer"
_CLASSICAL = """
    ArrayFeatureExtractor Binarizer CastMap CategoryMapper DictVectorizer FeatureVectorizer Imputer LabelEncoder
    LinearClassifier LinearRegressor Normalizer OneHotEncoder SVMClassifier SVMRegressor Scaler TreeEnsemble
    TreeEnsembleClassifier TreeEnsembleRegressor ZipMap
"""
_TRAINING = "Adagrad Adam Gradient Momentum"


@handler(*map(onnx, _STRINGS.split()))
def on_text(b: Builder, *operands: Any, **attributes: Any) -> NoReturn:
    raise Unsupported(
        "it processes text, and canon computes only on numbers",
        "do that in your app, and start the model after this op with --inputs",
    )


@handler(onnx("ImageDecoder"))
def image_decoder(b: Builder, *operands: Any, **attributes: Any) -> NoReturn:
    raise Unsupported(
        "it decodes an image file, and canon computes only on numbers",
        "decode the image in your app, and start the model after this op with --inputs",
    )


@handler(*(onnx(op, domain="ai.onnx.ml") for op in _CLASSICAL.split()))
def classical(b: Builder, *operands: Any, **attributes: Any) -> NoReturn:
    raise Unsupported(
        "it is an op of classical machine learning (ai.onnx.ml), and canon converts neural networks",
        "run the file on onnxruntime as it is, or leave this op out with --inputs or --outputs",
    )


@handler(*(onnx(op, domain="ai.onnx.preview.training") for op in _TRAINING.split()))
def training(b: Builder, *operands: Any, **attributes: Any) -> NoReturn:
    raise Unsupported(
        "it trains a model, and canon converts models for inference",
        "export the model for inference, or choose the outputs of its forward pass with --outputs",
    )


@handler(onnx("FlexAttention", domain="ai.onnx.preview"))
def preview(b: Builder, *operands: Any, **attributes: Any) -> NoReturn:
    raise Unsupported("it is a preview op, whose meaning ONNX may still change", "export the model with Attention")
