"""The smallest files of each kind, and ways to lay them out."""

import io
import tarfile
import zipfile

import pytest

from canon.errors import ModelError
from canon.importers.locate import locate
from canon.importers.recognise import is_legacy_program, is_pir_program

LEGACY = b"\x0a\x0d\x08\x00\x10" + b"\xff" * 9 + b"\x01"
PIR = b'{"base_code":{"magic":"pir","trainable":true,"version":1},"program":{"regions":[]}}'
WEIGHTS = bytes(16) + b"\x04\0\0\0\x08\x05\x10\x03" + b"twelve bytes"
PICKLE = b"\x80\x04\x95\x02\0\0\0\0\0\0\0}."
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
HTML = b"\n<!DOCTYPE html>\n<html><body>Sign in</body></html>"
YAML = b"# Settings\n\nGlobal:\n  model_name: det\n"
MODEL = {"inference.pdmodel": LEGACY, "inference.pdiparams": WEIGHTS}


def find(path, params=None):
    return locate(path, lambda file: is_legacy_program(file) or is_pir_program(file), params)


def refusal(path, params=None):
    with pytest.raises(ModelError) as caught:
        find(path, params)
    assert caught.value.hint
    return str(caught.value)


def inside(folder, files):
    return {f"{folder}/{name}": data for name, data in files.items()}


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def pack(path, files):
    """Write the kind of archive that the suffix names. A `str` in place of bytes makes a link to it."""
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name, data in files.items():
                member = zipfile.ZipInfo(name)
                member.external_attr = (0o120777 if isinstance(data, str) else 0o100644) << 16
                archive.writestr(member, data, zipfile.ZIP_DEFLATED)
        return path
    with tarfile.open(path, "w:gz" if path.suffix.lower() == ".gz" else "w", encoding="utf-8") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(data, str):
                member.type, member.linkname = tarfile.SYMTYPE, data
                archive.addfile(member)
            else:
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return path
