import paddle

from tests.differential.drawing import draw


@draw("fft_r2c", weight=2)
def spectrum(d):
    shape = d.shape(1, 3, low=2)
    x, norm = d.input(shape, d.pick("float32", "float64")), d.pick("backward", "ortho", "forward")
    if d.chance():
        transformed = d.call(
            d.pick(paddle.fft.rfft, paddle.fft.fft, paddle.fft.ihfft), x, None, d.axis(len(shape)), norm
        )
    else:
        transformed = d.call(d.pick(paddle.fft.rfftn, paddle.fft.fftn), x, None, d.axes(len(shape)), norm)
    return d.call(d.pick(paddle.abs, paddle.real, paddle.imag, paddle.as_real), transformed)
