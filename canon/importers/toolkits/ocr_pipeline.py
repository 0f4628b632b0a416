"""PaddleX's file of an OCR pipeline, `OCR.yaml`."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from canon.builder.core import describe
from canon.errors import ModelError
from canon.importers.side_files import parse
from canon.importers.toolkits.ocr import PAGE_RULES
from canon.importers.toolkits.reading import named_file
from canon.pictures.steps import Length, ResizePage
from canon.postprocessing.text_boxes import Share, TextBoxes, UnclipRatio


class _Section(BaseModel):
    # Keys such as `batch_size` change no answer. What is left out has PaddleX's default.
    model_config = ConfigDict(frozen=True, defer_build=True, protected_namespaces=())


class Module(_Section):
    model_name: str | None = None
    model_dir: str | None = None
    # Channels, height and width, if the model is to take only those.
    input_shape: tuple[Length, Length, Length] | None = None


class Detection(Module):
    limit_side_len: Length = 960
    limit_type: Literal["max", "min", "resize_long"] = "max"
    max_side_limit: Length = 4000
    thresh: Share = 0.3
    box_thresh: Share = 0.6
    unclip_ratio: UnclipRatio = 2

    @property
    def resizing(self) -> ResizePage:
        return ResizePage(rule=PAGE_RULES[self.limit_type], length=self.limit_side_len, longest=self.max_side_limit)

    @property
    def boxes(self) -> TextBoxes:
        return TextBoxes(threshold=self.thresh, box_threshold=self.box_thresh, unclip_ratio=self.unclip_ratio)


class Recognition(Module):
    score_thresh: Share = 0
    return_word_box: bool = False


class _Modules(_Section):
    model_config = ConfigDict(extra="allow")

    det: Detection = Field(default=Detection(), alias="TextDetection")
    rec: Recognition = Field(default=Recognition(), alias="TextRecognition")
    cls: Module = Field(default=Module(), alias="TextLineOrientation")


class _Preprocessor(_Section):
    use_doc_orientation_classify: bool = True
    use_doc_unwarping: bool = True


class _Pipelines(_Section):
    preprocessor: _Preprocessor = Field(default=_Preprocessor(), alias="DocPreprocessor")


class PipelineFile(_Section):
    pipeline_name: str
    text_type: str = "general"
    use_doc_preprocessor: bool = True
    use_textline_orientation: bool = True
    pipelines: _Pipelines = Field(_Pipelines(), alias="SubPipelines")
    modules: _Modules = Field(_Modules(), alias="SubModules")


def is_pipeline_file(path: Path) -> bool:
    """A model's side file is YAML too."""
    return path.is_file() and "pipeline_name" in parse(named_file(path)).document


def read_pipeline_file(path: Path) -> PipelineFile:
    """Give the pipeline, if canon builds all that it uses."""
    try:
        file = PipelineFile.model_validate(_without_nothing(parse(named_file(path)).document))
    except ValidationError as error:
        raise ModelError(f"canon cannot follow {path}: {describe(error, nested=True)}", "fix that entry") from None
    if file.pipeline_name != "OCR":
        raise ModelError(f"{path} is the pipeline {file.pipeline_name!r:.60}", "the file of the pipeline 'OCR'")
    if lacking := _lacking(file):
        parts, ways = " and ".join(lacking), " and ".join(lacking.values())
        raise ModelError(f"{path} uses {parts}, which canon does not build", ways)
    return file


def _without_nothing(value: object) -> object:
    if not isinstance(value, dict):
        return value
    return {key: _without_nothing(item) for key, item in value.items() if item is not None}


def _lacking(file: PipelineFile) -> dict[str, str]:
    """Name each part that is in use and that canon lacks, with the way to go without it."""
    found = {f"the module {name!r:.60}": f"delete {name!r:.60}" for name in file.modules.model_extra or ()}
    if file.use_doc_preprocessor:
        preprocessor = file.pipelines.preprocessor
        if preprocessor.use_doc_orientation_classify:
            found["the module DocOrientationClassify"] = "set use_doc_orientation_classify: False"
        if preprocessor.use_doc_unwarping:
            found["the module DocUnwarping"] = "set use_doc_unwarping: False"
    if file.text_type != "general":
        found[f"the text_type {file.text_type!r:.60}"] = "set text_type: general"
    if file.modules.rec.return_word_box:
        found["boxes of words"] = "set return_word_box: False"
    return found


def model_of(module: Module, role: str, file: Path) -> Path:
    """A model that is only named lies beside the file, or where PaddleX keeps its downloads. canon downloads none."""
    if module.model_dir is not None:
        folder = Path(module.model_dir).expanduser()
        places = [file.parent / folder, folder]
    elif name := module.model_name:
        places = [file.parent / name, file.parent / f"{name}_infer", Path.home() / ".paddlex/official_models" / name]
    else:
        raise ModelError(f"{file} names no model for --{role}", f"--{role} MODEL")
    if found := next((place for place in places if place.exists()), None):
        return found
    looked = " or ".join(dict.fromkeys(map(str, places)))
    raise ModelError(f"the model that {file} names is not at {looked}", f"download it, and give it with --{role} MODEL")
