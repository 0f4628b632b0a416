import os
import re
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from canon.errors import OutputError
from canon.files.atomic_write import check_writable, drafting
from canon.files.inputs import as_input, recording_inputs

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs links, pipes and permission bits")


def write(path, content=b"new", companions=(), inputs=()):
    with drafting(path, inputs) as draft:
        draft.supersede(map(path.with_name, companions))
        draft.file.write(content)
        for name in companions:
            with draft.beside(name) as companion:
                companion.file.write(content)
    return draft.paths


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_several_files_replace_the_old_ones_together(tmp_path):
    write(tmp_path / "a.param", b"old", ["a.bin"])
    paths = write(tmp_path / "a.param", b"new", ["a.bin", "a.txt"])
    assert [path.name for path in paths] == ["a.param", "a.bin", "a.txt"]
    assert contents(tmp_path) == dict.fromkeys(["a.param", "a.bin", "a.txt"], b"new")


@pytest.mark.parametrize("failing", range(5))
def test_a_failure_at_any_rename_restores_the_old_files_and_none_is_ever_mixed(tmp_path, monkeypatch, failing):
    write(tmp_path / "a.param", b"old", ["a.bin"])
    before, replace, steps = contents(tmp_path), Path.replace, iter(range(99))

    def replace_or_fail(source, target):
        if next(steps) == failing:
            raise PermissionError(13, "in use")
        replace(source, target)
        now = contents(tmp_path)
        assert "a.param" not in now or now["a.param"] == now["a.bin"]

    monkeypatch.setattr(Path, "replace", replace_or_fail)
    with pytest.raises(OutputError, match="in use"):
        write(tmp_path / "a.param", b"new", ["a.bin", "a.txt"])
    assert contents(tmp_path) == before


def test_a_companion_replaces_no_strangers_file_unless_that_is_the_same(tmp_path):
    def write_pair(content):
        with drafting(tmp_path / "a") as draft, draft.beside("b") as companion:
            companion.file.write(content)

    (tmp_path / "b").write_bytes(b"one")
    with pytest.raises(OutputError, match="already has that name"):
        write_pair(b"two")
    assert contents(tmp_path) == {"b": b"one"}
    write_pair(b"one")
    assert contents(tmp_path) == {"a": b"", "b": b"one"}


def test_a_failure_or_a_check_leaves_no_new_folder(tmp_path):
    check_writable(tmp_path / "a" / "b" / "out")
    with pytest.raises(KeyboardInterrupt), drafting(tmp_path / "a" / "b" / "out"):
        raise KeyboardInterrupt
    assert not contents(tmp_path)


def test_of_two_writers_one_wins_whole(tmp_path):
    both_ready = threading.Barrier(2)

    def publish(content):
        with drafting(tmp_path / "index") as draft:
            draft.supersedes = re.compile(r".*\.part")
            draft.file.write(content.encode())
            for number in range(4):
                with draft.beside("part") as part:
                    part.name_by_content(f"{content}{number}.part")
            both_ready.wait()

    with ThreadPoolExecutor(2) as pool:
        for _ in range(30):
            list(pool.map(publish, "ab"))
            winner = (tmp_path / "index").read_bytes().decode()
            assert set(contents(tmp_path)) == {"index", *(f"{winner}{number}.part" for number in range(4))}


HOLDING = """
import pathlib, sys
from canon.files.atomic_write import _locking

with _locking(pathlib.Path(sys.argv[1])):
    print(flush=True)
    sys.stdin.read()
"""


def test_a_lock_holds_until_its_writer_is_killed(tmp_path, monkeypatch):
    command = [sys.executable, "-c", HOLDING, tmp_path / "a"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        with monkeypatch.context() as patch, pytest.raises(OutputError, match="cannot write"):
            patch.setattr("canon.files.atomic_write._LOCK_PATIENCE", 0.02)
            write(tmp_path / "a", companions=["b"])
        writer.kill()
    write(tmp_path / "a", companions=["b"])
    assert contents(tmp_path) == {"a": b"new", "b": b"new"}


@pytest.mark.parametrize("name", ["a", "b"])
def test_no_file_replaces_an_input(tmp_path, name):
    (tmp_path / name).write_bytes(b"input")
    with pytest.raises(OutputError, match="one of the inputs"):
        write(tmp_path / "a", companions=["b"], inputs=[tmp_path / name])
    with recording_inputs(), pytest.raises(OutputError, match="one of the inputs"):
        as_input(tmp_path / name)
        write(tmp_path / "a", companions=["b"])
    assert contents(tmp_path) == {name: b"input"}


@pytest.mark.parametrize(("name", "companions"), [("a\0b", []), ("x" * 300, []), ("a", ["a"])])
def test_impossible_names_are_refused(tmp_path, name, companions):
    with pytest.raises(OutputError):
        write(tmp_path / name, companions=companions)
    assert not contents(tmp_path)


@posix_only
@pytest.mark.parametrize("dangling", [False, True])
def test_a_link_is_written_through(tmp_path, dangling):
    target, link = tmp_path / "store" / "v1", tmp_path / "current"
    if not dangling:
        write(target, b"old")
    link.symlink_to("store/v1")
    write(link)
    assert link.is_symlink() and target.read_bytes() == b"new"
    with pytest.raises(OutputError, match="link into another folder"):
        write(link, companions=["data"])


@posix_only
@pytest.mark.parametrize("name", ["pipe", "link", "loop"])
def test_a_pipe_or_a_loop_of_links_is_refused_and_kept(tmp_path, name):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to("pipe")
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(OutputError, match=r"a pipe or a device|symbolic links"):
        write(tmp_path / name)
    assert (tmp_path / "pipe").is_fifo() and (tmp_path / "link").is_symlink() and (tmp_path / "loop").is_symlink()


@posix_only
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_replaced_file_keeps_its_permissions_and_lends_them_to_new_companions(tmp_path, mode):
    write(tmp_path / "a")[0].chmod(mode)
    paths = write(tmp_path / "a", companions=["b"])
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [mode, mode]
