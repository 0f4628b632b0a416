import onnx
import pytest

from canon.bundles import bundle


@pytest.fixture
def builds(monkeypatch):
    """Every model that a bundle builds for the device."""
    models, pinned = [], bundle._pinned

    def recording(*arguments):
        models.append(onnx.load_from_string(content := pinned(*arguments)))
        return content

    monkeypatch.setattr(bundle, "_pinned", recording)
    return models
