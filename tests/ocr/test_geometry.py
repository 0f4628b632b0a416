"""The steps between the networks, each against a plain way of computing the same."""

import functools
import itertools

import networkx as nx
import numpy as np
import pytest
from PIL import Image, ImageDraw

import canon
from canon.ocr.crops import crop
from canon.pictures.canvas import Canvas
from canon.postprocessing.rectangles import mean_inside, smallest_rectangles
from canon.postprocessing.regions import find_regions
from canon.postprocessing.text_boxes import TextBoxes
from canon.primitives.control import While
from canon.primitives.interpreter import Schedule
from tests.support.graphs import onnx_runner


def graph_of(function, **inputs):
    with canon.Builder() as b:
        for number, value in enumerate(function(b, *(b.input(name, *type_) for name, type_ in inputs.items()))):
            b.output(f"y{number}", value)
    return b.graph


def on_a_map(function):
    return graph_of(function, map=("float32", ["height", "width"]))


@pytest.fixture(params=["interpreter", "onnxruntime"])
def runner(request, tmp_path):
    def start(graph):
        if request.param == "interpreter":
            return functools.partial(canon.run, graph)
        return onnx_runner(canon.convert(graph, tmp_path / "steps.onnx").output)

    return start


def regions_of(mask):
    """Give each one's pixels as (x, y), from the top."""
    pixels = {(x, y) for y, x in np.argwhere(mask).tolist()}
    touching = nx.Graph()
    touching.add_nodes_from(pixels)
    for (x, y), (right, down) in itertools.product(pixels, [(1, 0), (-1, 1), (0, 1), (1, 1)]):
        touching.add_edges_from([((x, y), (x + right, y + down))] if (x + right, y + down) in pixels else [])
    return sorted(nx.connected_components(touching), key=lambda region: min((y, x) for x, y in region))


def spiral(side):
    mask = np.zeros((side, side), bool)
    for ring in range(0, side // 2, 2):
        mask[ring, max(ring - 2, 0) : side - ring] = mask[ring : side - ring, side - ring - 1] = True
        mask[side - ring - 1, ring : side - ring] = mask[ring + 2 : side - ring, ring] = True
    return mask


MASKS = [
    *(np.random.default_rng(seed).random((9 + seed, 31 - seed)) < 0.1 + seed / 20 for seed in range(14)),
    *(np.zeros((5, 7), bool), np.ones((5, 7), bool), np.ones((1, 1), bool), np.eye(9, dtype=bool)[::-1], spiral(61)),
]


def test_regions_are_the_connected_pixels(runner):
    run = runner(on_a_map(lambda b, chances: find_regions(b, chances > 0.5)[:2]))
    for mask in MASKS:
        ends, owners = run({"map": mask.astype(np.float32)})
        found = [set() for _ in range(owners.max() + 1)]
        for ((first, y), (last, _)), owner in zip(ends.astype(int).tolist(), owners, strict=True):
            found[owner] |= {(x, y) for x in range(first, last + 1)}
        assert found[1:] == regions_of(mask)


def least_area(points):
    """One side of the smallest rectangle lies along the line through two of the points."""
    ways = (points[:, None] - points).reshape(-1, 2)
    ways = np.unique(ways[ways.any(1)], axis=0)
    ways = ways / np.linalg.norm(ways, axis=1, keepdims=True)
    return (np.ptp(points @ ways.T, axis=0) * np.ptp(points @ (ways[:, ::-1] * [1, -1]).T, axis=0)).min()


def bar(middle, length, thickness, degrees, side=64):
    along = np.array([np.cos(np.deg2rad(degrees)), np.sin(np.deg2rad(degrees))])
    half, across = along * length / 2, along[::-1] * [-1, 1] * thickness / 2
    corners = middle + np.array([-half - across, half - across, half + across, across - half])
    picture = Image.new("F", (side, side))
    ImageDraw.Draw(picture).polygon(corners.ravel().tolist(), 1)
    return np.asarray(picture), corners


def test_a_rectangle_is_the_smallest_at_any_angle_and_has_the_mean_of_its_pixels(runner):
    def steps(b, chances):
        found = smallest_rectangles(b, find_regions(b, chances > 0.5))
        return found.corners(b), mean_inside(b, found, chances)

    run, rng = runner(on_a_map(steps)), np.random.default_rng(0)
    for degrees in (*range(0, 180, 11), 45, 90):
        mask = bar((32, 32), 44, 7, degrees)[0]
        chances = (mask * 0.55 + rng.uniform(0, 0.4, mask.shape)).astype(np.float32)
        corners, mean = (result[1] for result in run({"map": chances}))
        sides = corners[[1, 3]] - corners[0]
        lengths, grid = np.linalg.norm(sides, axis=1), np.stack(np.meshgrid(range(64), range(64)), -1)
        outside = np.abs((grid - corners.mean(0)) @ (sides.T / lengths)) - lengths / 2
        assert outside[mask > 0].max() < 0.01
        assert lengths.prod() == pytest.approx(least_area(grid[mask > 0]), rel=0.01)
        assert mean == pytest.approx(chances[outside.max(-1) <= 0.49].mean(), abs=0.005)


def boxes_graph(**settings):
    def steps(b, chances):
        return TextBoxes(**settings).find(b, chances, Canvas(b, chances[None, None]))

    return on_a_map(steps)


def test_a_box_grows_by_its_area_over_its_perimeter_and_faint_or_thin_ones_are_dropped(runner):
    chances = np.zeros((100, 200), np.float32)
    chances[20:31, 40:141] = 0.9
    chances[50:61, 40:141] = 0.5
    chances[80:82, 40:141] = 0.9
    boxes, scores = runner(boxes_graph(unclip_ratio=2.2))({"map": chances})
    # The core is 100 by 10, so it grows by 2.2 * 1000 / 220.
    assert boxes.tolist() == [[[30, 10], [150, 10], [150, 40], [30, 40]]]
    assert scores == pytest.approx([0.9], abs=1e-4)


def test_lines_come_from_the_top_and_within_ten_pixels_from_the_left(runner):
    chances = np.zeros((120, 300), np.float32)
    for top, left in [(10, 200), (14, 110), (18, 20), (50, 20), (45, 200), (80, 200), (95, 20)]:
        chances[top : top + 7, left : left + 60] = 1
    boxes, _ = runner(boxes_graph(unclip_ratio=0))({"map": chances})
    assert boxes[:, 0].tolist() == [[20, 18], [110, 14], [200, 10], [20, 50], [200, 45], [200, 80], [20, 95]]


def test_a_crop_is_straight_and_an_upright_one_is_turned_to_the_left(runner):
    run = runner(graph_of(lambda b, *xs: [crop(b, *xs)], picture=("uint8", ["h", "w", 3]), corners=("float32", [4, 2])))
    picture = np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8)

    def cut(*corners):
        return run({"picture": picture, "corners": np.float32(corners)})[0][0].transpose(1, 2, 0)

    np.testing.assert_array_equal(cut((5, 10), (45, 10), (45, 20), (5, 20)), picture[10:20, 5:45])
    np.testing.assert_array_equal(cut((5, 2), (15, 2), (15, 32), (5, 32)), np.rot90(picture[2:32, 6:16]))
    # Along a 3-4-5 triangle, every fifth point is a pixel.
    np.testing.assert_array_equal(
        cut((10, 5), (30, 20), (24, 28), (4, 13))[0, ::5], picture[range(5, 20, 3), range(10, 30, 4)]
    )


def elements_computed(graph, chances, monkeypatch):
    """Count in loops too."""
    counts, run = [], Schedule.run

    def counting(schedule, arguments, observe=None):
        def count(node, results):
            counts.extend(() if isinstance(node.op, While) else (array.size for array in results))

        return run(schedule, arguments, count)

    with monkeypatch.context() as patch:
        patch.setattr(Schedule, "run", counting)
        canon.run(graph, {"map": chances.astype(np.float32)})
    return sum(counts)


@pytest.mark.parametrize(
    "draw",
    [
        lambda side: np.random.default_rng(0).random((side, side)) < 0.41,
        lambda side: np.tile(np.pad(np.ones((6, 40)), [(3, 3), (4, 4)]), (side // 12, side // 48)),
        spiral,
    ],
    ids=["noise", "lines", "spiral"],
)
def test_the_work_follows_the_number_of_pixels(draw, monkeypatch):
    small, large = (elements_computed(boxes_graph(), draw(side), monkeypatch) for side in (192, 768))
    assert large < 1.3 * 16 * small
