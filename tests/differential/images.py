"""What the draws of ops on batches of images share: layouts, and options given for each spatial axis."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Layout:
    rank: int  # spatial axes only
    channels_last: bool = False

    @classmethod
    def drawn(cls, d, rank):
        return cls(rank, d.chance(0.3))

    @property
    def name(self):
        spatial = ("", "L", "HW", "DHW")[self.rank]
        return f"N{spatial}C" if self.channels_last else f"NC{spatial}"

    def arrange(self, batch, channels, spatial):
        return [batch, *spatial, channels] if self.channels_last else [batch, channels, *spatial]

    def shape(self, d, channels, least=None):
        """A batch whose spatial sizes are `least` or a little more."""
        spare = (0, 9, 6, 3)[self.rank]
        spatial = [d.size(low, low + spare) for low in least or [1] * self.rank]
        return self.arrange(d.size(1, 2), channels, spatial)

    def spatial(self, shape):
        return shape[1:-1] if self.channels_last else shape[2:]


def per_axis(d, rank, low, high):
    """One integer for each axis, all the same half of the time."""
    values = [d.integer(low, high) for _ in range(rank)]
    return values[:1] * rank if d.chance() else values


def padding(d, most, *, named=True, uneven=True):
    """A padding option in any of its spellings, at most `most[axis]` on a side."""
    forms = ["none", "even", "even"] + ["uneven"] * 2 * uneven + ["SAME", "SAME", "VALID"] * named
    match form := d.pick(*forms):
        case "none":
            return [0] * len(most)
        case "even":
            return [d.integer(0, limit) for limit in most]
        case "uneven":
            return [d.integer(0, limit) for limit in most for _ in range(2)]
    return form


def spans(kernel, dilation):
    return [(size - 1) * step + 1 for size, step in zip(kernel, dilation, strict=True)]


def window_counts(sizes, span, stride, pads):
    """How many windows fit along each axis, with `pads[axis]` added in all."""
    return [(n + p - k) // s + 1 for n, k, s, p in zip(sizes, span, stride, pads, strict=True)]


def parameter(d, shape, dtype="float32", low=-1, high=1):
    """A layer's weight: mostly saved with the model, now and then fed."""
    return (d.feed if d.chance(0.15) else d.weight)(d.values(shape, dtype, low, high))
