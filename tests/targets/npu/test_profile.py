import pytest

import canon
from canon.errors import OptionError
from canon.legalization.profile import read_profile
from canon.targets.npu import BUILT_IN
from tests.support.programs import linear_model
from tests.targets.npu.audit import PADDLE_LITE, audit_bundle
from tests.targets.npu.support import SAMPLES

SAMPLE = SAMPLES / "profile-v1.toml"
HEAD = 'version = 1\ndtypes = ["float32"]\n'


def test_version_1_still_reads():
    profile = read_profile(SAMPLE)
    assert (profile.opset, profile.max_rank, profile.fixed_sizes) == (13, 4, True)
    assert all(map(profile.takes_dtype, ("float32", "float16", "int32"))) and not profile.takes_dtype("int64")
    assert not profile.ops["MatMul"].broadcast
    assert profile.ops["Conv"].ranks == [4]
    kernel, mode = profile.ops["Conv"].attributes["kernel_shape"], profile.ops["Pad"].attributes["mode"]
    assert [kernel.allows(n) for n in (0, 1, 7, 8)] == [False, True, True, False]
    assert [mode.allows(name) for name in ("constant", "edge")] == [True, False]


def test_a_limit_compares_floats_as_onnx_stores_them():
    limit = read_profile(SAMPLE).ops["LeakyRelu"].attributes["alpha"]
    assert limit.allows(0.10000000149011612)
    assert not limit.allows(0.1000001)


def test_a_file_from_windows_reads_the_same(tmp_path):
    (tmp_path / "p.toml").write_bytes(b"\xef\xbb\xbf" + SAMPLE.read_bytes().replace(b"\n", b"\r\n"))
    assert read_profile(tmp_path / "p.toml") == read_profile(SAMPLE)


def test_the_built_in_profile_has_the_audited_ops():
    assert set(read_profile(BUILT_IN).ops) == set(PADDLE_LITE["ops"])


def test_a_path_chooses_the_profile(tmp_path):
    report = canon.convert(linear_model(tmp_path / "m", batch=2), tmp_path / "out", target=SAMPLE)
    assert report.opset == 13
    assert audit_bundle(tmp_path / "out") == [("npu", ["MatMul", "Add", "Relu"])]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('dtypes = ["float32"]\n[ops]', "'version' is missing"),
        ("version = 4\nnew_key = 1", "version 4, and this canon reads up to version 3"),
        (HEAD + "max_rnk = 4\n[ops]", "no key 'max_rnk'"),
        (HEAD + 'max_rank = "4"\n[ops]', "'max_rank' is '4'"),
        (HEAD + "opset = 9\n[ops]", "'opset' is 9"),
        ('version = 1\ndtypes = ["float"]\n[ops]', "'dtypes.0' is 'float'"),
        (HEAD + 'ops = ["Relu"]', "'ops' is ['Relu']"),
        (HEAD + "[ops.conv2d]", "ops.conv2d is not an ONNX op that canon knows\n  try: Conv"),
        (HEAD + "[ops.Conv]\nrank = [4]", "no key 'ops.Conv.rank'"),
        (HEAD + "[ops.Add]\nbroadcast = false", "ops.Add.broadcast applies only to MatMul"),
        (HEAD + "[ops.Conv.attributes]\nstride = { max = 2 }", "ops.Conv.attributes.stride is not an attribute"),
        (HEAD + "[ops.Conv.attributes]\nstrides = {}", "'ops.Conv.attributes.strides' is {}"),
        (HEAD + "[ops.Conv.attributes]\nstrides = { min = 3, max = 2 }", "min above its max"),
        (HEAD + "[ops.Conv.attributes]\nstrides = { one_of = [[1, 1]] }", "ops.Conv.attributes.strides.one_of"),
        (HEAD + '[ops.Conv.attributes]\ngroup = { one_of = ["1"] }', "ops.Conv.attributes.group takes numbers"),
        (HEAD + "[ops.Pad.attributes]\nmode = { max = 1 }", "ops.Pad.attributes.mode takes strings"),
        (HEAD + "[ops", "not valid TOML"),
    ],
)
def test_a_mistake_is_reported_with_its_key(tmp_path, text, message):
    (tmp_path / "p.toml").write_text(text, encoding="utf-8")
    with pytest.raises(OptionError) as caught:
        read_profile(tmp_path / "p.toml")
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": SAMPLE, "opset": 17}, "is not for opset 17"),
        ({"target": "npu", "target_options": {"a": 1}}, "has no options"),
        ({"target": "absent.toml"}, "cannot read absent.toml"),
    ],
)
def test_refuses_options_that_it_cannot_honour(tmp_path, options, message):
    with pytest.raises(OptionError, match=message):
        canon.convert(linear_model(tmp_path / "m"), tmp_path / "out", **options)
