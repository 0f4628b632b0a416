import numpy as np
import pytest

from tests.handlers.onnx.single_ops import check, floats


def as_parts(z):
    return np.stack([z.real, z.imag] if np.iscomplexobj(z) else [z], -1).astype(np.float32)


REAL = floats(2, 6, 5)
COMPLEX = REAL + 1j * floats(2, 6, 5, seed=1)


@pytest.mark.parametrize(
    ("settings", "x", "transform"),
    [
        ("inverse=0", COMPLEX, np.fft.fft),
        ("inverse=1", COMPLEX, np.fft.ifft),
        ("inverse=1", REAL, np.fft.ifft),
        ("onesided=1", REAL, np.fft.rfft),
        ("inverse=1, onesided=1", COMPLEX, np.fft.irfft),
    ],
)
def test_dft(settings, x, transform):
    check(f"y = DFT<{settings}>(x)", 17, x=as_parts(x), want=as_parts(transform(x, axis=1)))
    check(f"y = DFT<{settings}>(x)", 20, x=as_parts(x), want=as_parts(transform(x, axis=2)))
    for length in (3, 14):
        want = as_parts(transform(x, length, axis=1))
        check(f"y = DFT<{settings}>(x, length, axis)", 20, x=as_parts(x), length=length, axis=-3, want=want)


@pytest.mark.parametrize("x", [floats(2, 30), floats(2, 30, 1), floats(2, 30, 2)], ids=["bare", "real", "complex"])
def test_stft(x):
    window, signal = floats(8), x if x.ndim == 2 else x @ [1, 1j][: x.shape[2]]
    want = as_parts(np.fft.fft(np.stack([signal[:, i : i + 8] for i in range(0, 23, 4)], 1) * window))
    check("y = STFT<onesided=0>(x, step, window)", x=x, weights={"step": np.int64(4), "window": window}, want=want)
    check("y = STFT(x, step, window, length)", x=x, step=4, window=window, length=8, want=want[:, :, :5])


@pytest.mark.parametrize("op", ["HannWindow", "HammingWindow<periodic=0>", "BlackmanWindow"])
@pytest.mark.parametrize("opset", [17, 29])
def test_windows(op, opset):
    check(f"y = {op}(size)", opset, size=10)


@pytest.mark.parametrize(("filters", "length"), [(8, 16), (40, 512)])
def test_mel_weight_matrix(filters, length):
    edges = {"low": np.float32(20), "high": np.float32(7600)}
    check("y = MelWeightMatrix(filters, length, rate, low, high)", filters=filters, length=length, rate=16000, **edges)
