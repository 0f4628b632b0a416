import os

import pytest
from hypothesis import settings

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def no_progress_lines():
    """What a command prints must not depend on how busy the machine is."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("canon.cli.progress._FIRST_PAUSE", 3600)
        yield


@pytest.fixture(scope="session")
def single_ops(tmp_path_factory):
    """The folder that holds `core/` and `ops/`, with a case in each sub-folder."""
    from tests.support.cases import unpack_single_ops

    return unpack_single_ops(tmp_path_factory.mktemp("cases"))


@pytest.fixture(scope="module", params=["onnxruntime", "openvino", "mnn", "tract", "opencv", "ncnn", "litert", "web"])
def any_judge(request):
    """Judges files on each runtime in turn that is installed."""
    from tests.sweep.judging import Judge

    with Judge.or_skip(request.param) as judge:
        yield judge
