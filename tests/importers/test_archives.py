import gzip
import mmap
import random
import tarfile
import tempfile
import zipfile

import pytest

from canon import limits
from canon.errors import ModelError
from canon.importers import archives
from tests.importers.file_samples import LEGACY, MODEL, PIR, WEIGHTS, YAML, find, inside, pack, refusal, write


@pytest.fixture(params=["m.tar", "m.tar.gz", "模型 1.ZIP"])
def path(request, tmp_path):
    return tmp_path / request.param


@pytest.fixture(params=["m.tar.gz", "m.zip"])
def compressed(request, tmp_path):
    return tmp_path / request.param


@pytest.mark.parametrize("folder", [".", "det", "./文字 识别/v4", "/home/det", "a\\b"])
def test_a_model_anywhere_inside(path, folder):
    files = {**MODEL, "inference.yml": YAML, "._inference.pdmodel": LEGACY}
    source = find(pack(path, inside(folder, files) | inside("__MACOSX", MODEL)))
    assert (source.program.data, source.weights.data) == (LEGACY, WEIGHTS)
    assert source.weights.data.readonly
    assert source.sibling("inference.yml").data == YAML
    assert source.sibling("gone") is None
    assert source.paths == {path.resolve()}
    assert list(path.parent.iterdir()) == [path]


def test_content_decides_not_the_suffix(path):
    assert find(pack(path, MODEL).rename(path.with_name("download"))).weights.data == WEIGHTS


def test_large_members_are_mapped_even_if_all_zeros(path):
    weights = WEIGHTS + bytes(4 << 20)
    data = find(pack(path, {**MODEL, "inference.pdiparams": weights})).weights.data
    assert isinstance(data.obj, mmap.mmap)
    assert bytes(data) == weights


def test_two_models_ask_which_and_each_can_be_named(path):
    pack(path, inside("all/det", MODEL) | {"all/rec/R.json": PIR, "all/rec/R.pdiparams": WEIGHTS})
    message = refusal(path)
    assert f"{path}/all/det/inference.pdmodel" in message
    assert f"{path}/all/rec/R.json" in message
    for name in ("all/rec/R.json", "all/rec/R.pdiparams", "all/rec/R", "all/rec", "rec", "R", "R.json"):
        assert find(f"{path}/{name}").program.data == PIR
    assert "R.json" in refusal(path / "cls")


def test_params_inside_an_archive(path, tmp_path):
    pack(path, {"w/final": WEIGHTS})
    assert find(write(tmp_path / "m", {"__model__": LEGACY}), path / "w/final").weights.data == WEIGHTS


@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
def test_zip_names_without_the_unicode_flag(tmp_path, encoding):
    name = "权重".encode(encoding)
    path = pack(tmp_path / "m.zip", {"__model__": LEGACY, "Q" * len(name): WEIGHTS})
    path.write_bytes(path.read_bytes().replace(b"Q" * len(name), name))
    assert find(path).sibling("权重").data == WEIGHTS


def test_an_archive_without_a_model_says_what_it_holds(path):
    assert "deploy.yaml: a YAML" in refusal(pack(path, {"deploy.yaml": YAML}))


def test_links_are_not_followed(path):
    assert "is a link" in refusal(pack(path, {**MODEL, "inference.pdiparams": "../w"}))
    source = find(pack(path, {"m/__model__": LEGACY, "m/w": "../w", "w": WEIGHTS}))
    with pytest.raises(ModelError, match="is a link"):
        source.sibling("w")
    with pytest.raises(ModelError, match="leads out"):
        source.sibling("../w")


def test_a_name_that_leads_out(path):
    assert "leads out of the archive" in refusal(pack(path, {**MODEL, "a/../../w": WEIGHTS}))


def test_truncated(path):
    data = pack(path, {**MODEL, "inference.pdiparams": random.Random(0).randbytes(50_000)}).read_bytes()
    for size in (300, 1100, len(data) // 2):
        path.write_bytes(data[:size])
        assert "damaged or truncated" in refusal(path)


def test_a_changed_weight_fails_the_checksum(compressed):
    pack(compressed, {**MODEL, "inference.pdiparams": random.Random(0).randbytes(50_000)})
    data = bytearray(compressed.read_bytes())
    data[25_000] ^= 1
    compressed.write_bytes(data)
    assert "CRC" in refusal(compressed)


def test_mutations_succeed_or_are_refused(path):
    original, rng, refused = pack(path, MODEL).read_bytes()[:2048], random.Random(0), 0
    for _ in range(200):
        data = bytearray(original)
        data[rng.randrange(len(data))] = rng.randrange(256)
        path.write_bytes(data)
        try:
            find(path)
        except ModelError:
            refused += 1
    assert refused > 50


def test_the_member_limit(path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ARCHIVE_MEMBERS", 2)
    assert find(pack(path, MODEL)).program.data == LEGACY
    assert "over 2 members" in refusal(pack(path, {**MODEL, "third": b""}))


def test_the_size_limit(compressed, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ARCHIVE_BYTES", 100_000)
    assert "expands to over" in refusal(pack(compressed, {**MODEL, "big": bytes(100_001)}))


def test_ordinary_data_does_not_pay_for_a_bomb_after_it(compressed, monkeypatch):
    monkeypatch.setattr(archives, "_FREE_BYTES", 1 << 20)
    files = {**MODEL, "noise": random.Random(0).randbytes(2 << 20)}
    assert find(pack(compressed, files)).program.data == LEGACY
    assert "expands over 200 times" in refusal(pack(compressed, {**files, "zeros": bytes(8 << 20)}))


def test_an_endless_tar_name(tmp_path):
    assert "names and attributes" in refusal(pack(tmp_path / "m.tar", {"x" * (9 << 20): b""}))


def test_a_sparse_member_is_not_taken_for_its_stored_bytes(tmp_path):
    member = tarfile.TarInfo("inference.pdiparams")
    member.type = tarfile.GNUTYPE_SPARSE
    (tmp_path / "m.tar").write_bytes(member.tobuf(tarfile.GNU_FORMAT) + bytes(1024))
    assert "sparse" in refusal(tmp_path / "m.tar")


def test_other_compression(tmp_path):
    (tmp_path / "model.gz").write_bytes(gzip.compress(LEGACY))
    assert "gunzip" in refusal(tmp_path / "model.gz")
    with zipfile.ZipFile(tmp_path / "m.zip", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("__model__", LEGACY)
    assert "other than deflate" in refusal(tmp_path / "m.zip")


def test_no_room_for_the_temporary_file(compressed, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(compressed.parent / "gone"))
    assert "TMPDIR" in refusal(pack(compressed, MODEL))
