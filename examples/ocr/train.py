"""Trains the three tiny models beside it, which read prices, and draws `page.png`. It needs PyTorch and DejaVu Sans.

They take pictures as PaddleOCR's models do, so the manual and the tests need no download.
"""

import math
import random
from pathlib import Path

import numpy as np
import onnx
import torch
from PIL import Image, ImageDraw, ImageFilter, ImageFont
from torch import nn

HERE = Path(__file__).parent
CHARACTERS = "0123456789.-€"
PAGE_LINES = ["2027-01-04", "12.50€", "348.90€", "7.15€", "4006381333931"]
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def font(size):
    return ImageFont.truetype("DejaVuSans.ttf", size)


def some_text(most):
    words = ("".join(random.choices(CHARACTERS, k=random.randint(1, 8))) for _ in range(3))
    return f"{random.randint(10, 99)}{' '.join(words)}"[: random.randint(3, most)].strip()


def colours():
    return [tuple(random.randint(*span) for _ in range(3)) for span in ((170, 255), (0, 90))]


def worn(picture, blur):
    pixels = np.asarray(picture.filter(ImageFilter.GaussianBlur(random.uniform(0, blur))), np.float32)
    return (pixels + np.random.normal(0, random.uniform(0, 6), pixels.shape)).astype(np.float32) / 255


def page_sample():
    """The target is the core of each line, as in DBNet."""
    paper, ink = colours()
    page, cores, top = Image.new("RGB", (224, 224), paper), Image.new("L", (224, 224)), random.randint(0, 60)
    while top < 200:
        size, place, text = random.randint(14, 34), (random.randint(0, 90), top), some_text(12)
        ImageDraw.Draw(page).text(place, text, ink, font(size))
        right = place[0] + font(size).getlength(text)
        ImageDraw.Draw(cores).rectangle((place[0] + size / 6, top + size / 3, right - size / 6, top + size * 0.8), 255)
        top += int(size * random.uniform(1.5, 3))
    angle, middle = random.choice([0, random.uniform(-10, 10), random.uniform(0, 360)]), (48, 48, 176, 176)
    page, cores = (each.rotate(angle, Image.Resampling.BILINEAR).crop(middle) for each in (page, cores))
    return (worn(page, 0.8) - MEAN) / STD, np.asarray(cores, np.float32)[None] / 255


def line_sample(is_turned=False):
    paper, ink = colours()
    size, text = random.randint(26, 44), some_text(7)
    width = round(font(size).getlength(text))
    line = Image.new("RGB", (width + random.randint(4, 30), 48), paper)
    place = (line.width / 2 + random.uniform(-2, 2), 24 + random.uniform(-4, 4))
    ImageDraw.Draw(line).text(place, text, ink, font(size), anchor="mm")
    line = line.rotate(180 * is_turned + random.uniform(-2, 2), Image.Resampling.BILINEAR, fillcolor=paper)
    pixels = worn(line.resize((min(round(line.width * random.uniform(0.8, 1.1)), 192), 48)), 1.6) * 2 - 1
    return np.pad(pixels, [(0, 0), (0, 192 - pixels.shape[1]), (0, 0)]), text


def layer(inputs, outputs, stride=1, dilation=1, kernel=3, padding=None):
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, dilation if padding is None else padding, dilation)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


def line_features():
    strided = (layer(3, 8, 2), layer(8, 16, 2), layer(16, 24, (2, 1)), layer(24, 24, 2))
    return nn.Sequential(*strided, layer(24, 40, padding=(0, 1)))


class Steps(nn.Module):
    def forward(self, x):
        return x[:, :, 0].transpose(1, 2)


def batch(samples):
    pictures, targets = zip(*samples, strict=True)
    return torch.tensor(np.stack(pictures)).permute(0, 3, 1, 2), targets


def detector_loss(model):
    pages, cores = batch(page_sample() for _ in range(8))
    return nn.functional.binary_cross_entropy_with_logits(model(pages), torch.tensor(np.stack(cores)))


def recogniser_loss(model):
    lines, texts = batch(line_sample() for _ in range(16))
    scores = model(lines).log_softmax(2).transpose(0, 1)
    classes = torch.tensor([f"{CHARACTERS} ".index(character) + 1 for text in texts for character in text])
    return nn.functional.ctc_loss(scores, classes, [len(scores)] * len(texts), list(map(len, texts)))


def classifier_loss(model):
    turned = [0, 1] * 8
    return nn.functional.cross_entropy(model(batch(map(line_sample, turned))[0]), torch.tensor(turned))


def train(name, model, last, loss, steps, dynamic):
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 0.005 * (1 + math.cos(math.pi * step / steps))
        optimizer.zero_grad()
        (value := loss(model)).backward()
        optimizer.step()
    print(name, value.item())
    axes, path = {"x": {0: "batch", **dynamic}}, HERE / f"{name}.onnx"
    whole, example = nn.Sequential(model, last).eval(), torch.zeros(1, 3, 48, 192)
    torch.onnx.export(whole, example, path, input_names=["x"], dynamic_axes=axes, opset_version=17, dynamo=False)


def main():
    random.seed(0), np.random.seed(0), torch.manual_seed(0)
    body = (layer(3, 8, 2), layer(8, 16, 2), layer(16, 16), layer(16, 16, dilation=2), layer(16, 16, dilation=3))
    detector = nn.Sequential(*body, nn.Conv2d(16, 1, 1), nn.Upsample(scale_factor=4, mode="bilinear"))
    train("det", detector, nn.Sigmoid(), detector_loss, 1000, {2: "height", 3: "width"})
    recogniser = nn.Sequential(line_features(), Steps(), nn.Linear(40, len(CHARACTERS) + 2))
    train("rec", recogniser, nn.Softmax(2), recogniser_loss, 1200, {3: "width"})
    classifier = nn.Sequential(line_features(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(40, 2))
    train("cls", classifier, nn.Softmax(1), classifier_loss, 300, {})

    saved = onnx.load(HERE / "rec.onnx")
    onnx.helper.set_model_props(saved, {"character": "\n".join(CHARACTERS)})
    onnx.save(saved, HERE / "rec.onnx")
    page = Image.new("RGB", (320, 288), "white")
    for row, text in enumerate(PAGE_LINES):
        ImageDraw.Draw(page).text((40, 30 + 48 * row), text, "black", font(24))
    page.rotate(3, Image.Resampling.BICUBIC, fillcolor="white").convert("L").save(HERE / "page.png")


if __name__ == "__main__":
    main()
