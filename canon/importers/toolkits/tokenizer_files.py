"""`tokenizer.json` and `vocab.txt`, with the settings that transformers and PaddleNLP save beside them."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path, PurePath
from typing import Any, TypeAlias

from canon.errors import ModelError, OptionError
from canon.files.source import File
from canon.importers.toolkits.hugging_face import parse
from canon.importers.toolkits.reading import named_file
from canon.importers.toolkits.translation import section
from canon.samples.tokenizer import NAME_THE_TOKENIZER, Tokenizer, packed

Find: TypeAlias = Callable[[str], File | None]

# Other tokenizers have a vocab.txt too, but split a text in ways of their own.
_WORD_PIECE_CLASSES = re.compile(
    r"(Bert|DistilBert|MobileBert|SqueezeBert|ConvBert|TinyBert|Electra|MPNet|LayoutLM|DPR\w+"
    r"|Ernie|ErnieGram|ErnieViL|PPMiniLM|NeZha|RobertaChinese)Tokenizer(Fast)?"
)
_USUAL_TOKENS = {"unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "pad": "[PAD]", "mask": "[MASK]"}
_NORMALIZER_SETTINGS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
# These count positions from after the padding token's number.
_LATE_POSITIONS = re.compile("roberta|mpnet|camembert", re.IGNORECASE)
# transformers writes 1e30 for a length without a limit.
_UNLIMITED = 10**9
# A vocabulary for lower case has capitals only in a few special tokens.
_CASED_SHARE = 0.01


def tokenizer_among(find: Find) -> Tokenizer | None:
    """Files that cannot be followed give a `refusal`, since a conversion does not need them."""
    try:
        file = _main_file(find)
        return None if file is None else _read(file, find)
    except ModelError as error:
        return Tokenizer(refusal=error.message)


def named_tokenizer(path: Path) -> Tokenizer:
    """Read what `--preprocess` names. The other files lie beside it."""

    def find(name: str) -> File | None:
        return named_file(path.with_name(name)) if path.with_name(name).is_file() else None

    try:
        if (file := _main_file(find) if path.name == "tokenizer_config.json" else named_file(path)) is None:
            raise ModelError(f"there is no tokenizer.json or vocab.txt next to {path}")
        return _read(file, find)
    except ModelError as error:
        raise OptionError(error.message, NAME_THE_TOKENIZER) from None


def _main_file(find: Find) -> File | None:
    return find("tokenizer.json") or find("vocab.txt")


def _read(file: File, find: Find) -> Tokenizer:
    file = _without_folder(file)

    def document(name: str) -> dict[str, Any]:
        found = find(name)
        return parse(found and _without_folder(found))

    settings = document("special_tokens_map.json") | document("tokenizer_config.json")
    model = document("config.json") or document("model_config.json")
    if file.name.lower().endswith(".json"):
        definition = parse(file)
        if "vocab" not in section(definition, "model"):
            raise ModelError(f"{file.name} is no tokenizer: it has no vocabulary")
    else:
        definition = _word_pieces(file, settings, document("added_tokens.json"))
    if (normalizer := section(definition, "normalizer")).get("type") == "BertNormalizer":
        normalizer |= {
            ours: settings[key] for key, ours in _NORMALIZER_SETTINGS.items() if settings.get(key) is not None
        }
    pad_id = _pad_id(definition, settings, model)
    kind = f"{model.get('model_type')} {settings.get('tokenizer_class')}"
    first_position = pad_id + 1 if pad_id and _LATE_POSITIONS.search(kind) else 0
    return Tokenizer(
        definition=packed(json.dumps(definition | {"padding": None, "truncation": None}, separators=(",", ":"))),
        longest=_longest(settings, model, first_position),
        pad_id=pad_id,
        pad_side="left" if settings.get("padding_side") == "left" else "right",
        first_position=first_position,
    )


def _without_folder(file: File) -> File:
    """A refusal is stored in the converted file, which should not tell where it was made."""
    return File(PurePath(file.name).name, file.data)


def _longest(settings: Mapping[str, Any], model: Mapping[str, Any], first_position: int) -> int | None:
    limits = [_number(settings.get("model_max_length")), _number(model.get("max_position_embeddings")) - first_position]
    return min((int(limit) for limit in limits if 1 <= limit < _UNLIMITED), default=None)


def _number(given: object) -> float:
    try:
        return float(str(given))
    except ValueError:
        return 0


def _pad_id(definition: Mapping[str, Any], settings: Mapping[str, Any], model: Mapping[str, Any]) -> int | None:
    added = definition.get("added_tokens")
    numbers = {str(each.get("content")): each.get("id") for each in added or () if isinstance(each, dict)}
    named = [numbers.get(token) for token in (_token(settings, "pad"), "<pad>")]
    candidates = [*named, section(definition, "padding").get("pad_id"), model.get("pad_token_id")]
    return next((number for number in candidates if isinstance(number, int) and number >= 0), None)


def _token(settings: Mapping[str, Any], role: str) -> str:
    given = settings.get(f"{role}_token")
    return str((given.get("content") if isinstance(given, dict) else given) or _USUAL_TOKENS[role])


def _word_pieces(file: File, settings: Mapping[str, Any], added: Mapping[str, Any]) -> dict[str, Any]:
    """Give BERT's tokenizer for a vocab.txt, in the form of a tokenizer.json."""
    vocabulary, tokens = _vocabulary(file), {role: _token(settings, role) for role in _USUAL_TOKENS}
    if reason := _why_not_word_pieces(vocabulary, settings):
        raise ModelError(f"{file.name} alone does not tell how to split a text, since {reason}")
    if missing := [tokens[role] for role in ("unk", "cls", "sep") if tokens[role] not in vocabulary]:
        raise ModelError(f"{file.name} is no vocabulary of BERT's kind: it lacks {missing[0]:.40}")
    cased = sum(token != token.lower() and token[0] not in "[<" for token in vocabulary)
    return {
        "version": "1.0",
        "added_tokens": _added_tokens(vocabulary, settings, added),
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": True,
            "strip_accents": None,
            "lowercase": cased <= _CASED_SHARE * len(vocabulary),
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": _ends(vocabulary, settings),
        "decoder": None,
        "model": {
            "type": "WordPiece",
            "unk_token": tokens["unk"],
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": vocabulary,
        },
    }


def _vocabulary(file: File) -> dict[str, int]:
    try:
        text = bytes(file.data).decode("utf-8-sig")
    except UnicodeError:
        raise ModelError(f"{file.name} is not in UTF-8") from None
    lines = re.split(r"\r\n?|\n", text.rstrip("\r\n"))
    # ERNIE's first releases have each token's number after a tab.
    numbered = [match for line in lines if (match := re.fullmatch(r"(.*)\t([0-9]{1,9})", line))]
    if len(numbered) == len(lines):
        return {match[1]: int(match[2]) for match in numbered}
    return {line: number for number, line in enumerate(lines)}


def _why_not_word_pieces(vocabulary: Mapping[str, int], settings: Mapping[str, Any]) -> str | None:
    if not _WORD_PIECE_CLASSES.fullmatch(name := str(settings.get("tokenizer_class") or "BertTokenizer")):
        return f"it is for {name:.60}"
    if settings.get("do_basic_tokenize") is False or settings.get("never_split"):
        return "do_basic_tokenize or never_split changes that"
    if sum(token.startswith("\N{LOWER ONE EIGHTH BLOCK}") for token in vocabulary) > len(vocabulary) // 100:
        return "it is for SentencePiece"
    return None


def _ends(vocabulary: Mapping[str, int], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Give the tokens that go round a text. MPNet has two between those of a pair, as RoBERTa does."""
    ends = {role: [token := _token(settings, role), vocabulary[token]] for role in ("cls", "sep")}
    if str(settings.get("tokenizer_class")).startswith("MPNet"):
        return {"type": "RobertaProcessing", "trim_offsets": True, "add_prefix_space": False, **ends}
    return {"type": "BertProcessing", **ends}


def _added_tokens(
    vocabulary: Mapping[str, int], settings: Mapping[str, Any], added: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """These are never split. A special one is looked for before the text is made lower case."""
    special = [_token(settings, role) for role in _USUAL_TOKENS]
    if isinstance(more := settings.get("additional_special_tokens"), list):
        special += [token for token in more if isinstance(token, str)]
    numbers = {token: vocabulary[token] for token in special if token in vocabulary}
    numbers |= {token: number for token, number in added.items() if isinstance(number, int)}
    for number, token in section(settings, "added_tokens_decoder").items():
        if number.isdecimal() and isinstance(token, dict):
            numbers[content := str(token.get("content"))] = int(number)
            special += [content] if token.get("special") else []
    plain = dict.fromkeys(["single_word", "lstrip", "rstrip"], False)
    return [
        {"id": number, "content": token, "special": token in special, "normalized": token not in special, **plain}
        for token, number in sorted(numbers.items(), key=lambda item: item[1])
    ]
