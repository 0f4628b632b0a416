"""`canon run` on a folder, or on a file of lines."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from canon.tools import running
from tests.cli.test_json import data
from tests.pictures.test_commands import MODEL, SEVEN, command
from tests.support.stand_ins import STAND_INS
from tests.test_text_models import save


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos/more").mkdir(parents=True)
    shutil.copy(SEVEN, "photos/a.png")
    Image.open(SEVEN).convert("RGB").rotate(90).save("photos/a.jpg")
    shutil.copy(SEVEN, "photos/more/七.PNG")
    Path("photos/notes.txt").write_text("no image", encoding="utf-8")
    return ["a.jpg", "a.png", str(Path("more/七.PNG"))]


def test_each_file_gets_its_own_answer_from_one_loading(photos, monkeypatch):
    alone = {name: command("run", MODEL, "--input", f"image=photos/{name}").splitlines() for name in photos}
    loads, load = [], running.load_shaped
    monkeypatch.setattr(running, "load_shaped", lambda *arguments: loads.append(1) or load(*arguments))
    printed = command("run", MODEL, "--input", "image=photos").splitlines()
    assert printed == [line for name in photos for line in (name, *(f"  {line}" for line in alone[name]))]
    assert alone["a.jpg"] != alone["a.png"] and len(loads) == 1


def test_bad_files_lose_no_other(photos):
    Path("photos/0.png").write_bytes(b"")
    Path("photos/1.npz").write_bytes(b"PK")
    np.savez("photos/2.npz", image=np.zeros(3, np.float32))
    Path("photos/3.jpg").symlink_to("nowhere")
    printed = command("run", MODEL, "--input", "image=photos", "-o", "out", status=1)
    assert all(f"error: {name}: " in printed for name in ("0.png", "1.npz", "2.npz", "3.jpg"))
    assert "4 of 7 inputs failed" in printed
    assert sorted(Path("out").rglob("*.npz")) == [Path("out", f"{name}.npz") for name in photos]


def test_drawings_and_arrays_go_into_folders(photos):
    model, _ = STAND_INS["mask"].saved(Path("model"))
    for _ in range(2):
        command("run", model, "--input", "image=photos", "-o", "out", "--draw", "out/")
    for name in photos:
        command("run", model, "--input", f"image=photos/{name}", "-o", "one.npz", "--draw", "one.png")
        assert Path(f"out/{name}.png").read_bytes() == Path("one.png").read_bytes()
        with np.load(f"out/{name}.npz") as got, np.load("one.npz") as want:
            np.testing.assert_array_equal(got["y0"], want["y0"])


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--input", "other=photos"], 1, "--input image="),
        (["--input", "image=photos", "--draw", "out"], 1, "nothing to draw"),
        (["--input", "image=photos", "-o", "out.npz"], 2, "takes a folder"),
        (["--input", "image=photos", "-o", "photos/notes.txt"], 2, "takes a folder"),
        (["--input", "image=photos", "-o", "photos/out"], 1, "in the input folder"),
    ],
)
def test_what_is_wrong_for_every_file_is_said_once(flags, status, message):
    assert command("run", MODEL, *flags, status=status).count(message) == 1
    assert not Path("out").exists()


def test_no_output_replaces_what_a_link_in_the_folder_leads_to():
    Path("out").mkdir()
    shutil.copy(SEVEN, "out/a.jpg.png")
    Path("photos/z.png").symlink_to(Path("out/a.jpg.png").resolve())
    assert "one of the inputs" in command("run", MODEL, "--input", "image=photos", "--draw", "out", status=1)


def test_each_line_of_a_file_gets_its_own_answer():
    model, texts = save(Path("model"), config={"id2label": {"0": "calm", "1": "wild"}}), ["the cat", "dog sat."]
    Path("lines.txt").write_text("\ufeffthe cat\r\n\r\ndog sat.\r\n", encoding="utf-8")
    alone = [data("run", model, "--text", text)["results"][0]["answer"] for text in texts]
    results = data("run", model, "--input", "input_ids=lines.txt", "-o", "out")["results"]
    assert [result["name"] for result in results] == ["line 1 of lines.txt", "line 3 of lines.txt"]
    assert [(result["text"], result["answer"]) for result in results] == list(zip(texts, alone, strict=True))
    assert sorted(path.name for path in Path("out").iterdir()) == ["1.npz", "2.npz"]
    assert [each["answer"] for each in data("run", model, "--text", texts[0], "--text", texts[1])["results"]] == alone
