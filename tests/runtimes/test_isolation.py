import subprocess
import sys

import numpy as np
import pytest

import canon
from canon.errors import RunError
from canon.runtimes.isolation import Isolated
from tests.runtimes.faulty import Faulty
from tests.support.cases import DIGITS, ROOT


@pytest.fixture
def path(tmp_path):
    return canon.convert(DIGITS / "model", tmp_path / "m.onnx").files[0]


@pytest.mark.parametrize(
    ("order", "message"),
    [("crash", "crashed with status 11, after printing 'last words'"), ("raise", "no such kernel")],
)
def test_a_failure_is_the_runtimes_and_the_next_file_still_runs(path, order, message):
    with Isolated(Faulty) as runtime:
        assert [port.name for port in runtime.load(path).inputs] == ["image"]
        with pytest.raises(RunError, match=f"Faulty cannot run .*{message}"):
            runtime.run({"do": np.array(order)})
        runtime.load(path)
        assert runtime.run({"do": np.array("echo")}) == ["echo"]


def test_a_runtime_that_hangs_is_given_up(path):
    with Isolated(Faulty) as runtime:
        runtime.load(path)
        runtime.patience = 0.2
        with pytest.raises(RunError, match=r"timed out after 0\.2 s"):
            runtime.run({"do": np.array("hang")})


def test_a_missing_runtime_gives_the_line_that_installs_it():
    class Absent(Faulty):
        module, requirement = "no_such_module", "absent-runtime"

    with pytest.raises(RunError, match="pip install absent-runtime"):
        Isolated(Absent)


@pytest.mark.parametrize("adapter", ["onnxruntime", "litert", "ncnn", "mnn", "openvino", "opencv", "tract"])
def test_a_worker_starts_without_the_compiler(adapter):
    script = f"import sys, canon.runtimes.isolation, canon.runtimes.{adapter}; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, check=True)
    assert not {"networkx", "pydantic"} & set(done.stdout.decode().split())
