import pytest

from canon.runtimes.web import Browser
from tests.sweep.judging import Judge
from tests.targets.web.bundles import WebGpuBundle


def _judge_on(runtime):
    if not runtime.is_installed():
        pytest.skip(runtime.how_to_install())
    with Judge("web", dynamic=True, runtime=runtime) as judge:
        yield judge


@pytest.fixture(scope="package")
def judge():
    """On the bundle that the manual imports."""
    yield from _judge_on(Browser)


@pytest.fixture(scope="package")
def other_judge():
    yield from _judge_on(WebGpuBundle)


@pytest.fixture(params=["judge", "other_judge"], ids=["default", "webgpu"])
def either_judge(request):
    return request.getfixturevalue(request.param)
