"""Set up the builds of ncnn that apps have, for the tests: its older releases, and its latest on emulated Arm.

    python tools/ncnn_builds.py FOLDER

Each becomes FOLDER/NAME/python, which starts a Python that imports that build. With NCNN_BUILDS=FOLDER, the tests of
ncnn run on all of them. Arm needs micromamba, and Debian's qemu-user-static and libc6-arm64-cross.
"""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

RELEASES = ("20241226", "20250428", "20250503", "20250916", "20260114", "20260526")
ARM_PYTHON = "3.11"
ARM_SYSTEM = Path("/usr/aarch64-linux-gnu")
# It has float16 arithmetic, which ncnn then uses by default, as on most phones.
ARM_PROCESSOR = "cortex-a76"


def install(home, *arguments):
    options = ["--quiet", "--disable-pip-version-check", "--no-deps", "--only-binary=:all:", "--upgrade"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *options, "--target", home / "site", *arguments], check=True
    )


def write_launcher(home, *command):
    words = ["exec", "env", f"PYTHONPATH={home / 'site'}", *map(str, command)]
    launcher = home / "python"
    launcher.write_text(f'#!/bin/sh\n{shlex.join(words)} "$@"\n', encoding="utf-8")
    launcher.chmod(0o755)


def set_up_release(home, release):
    install(home, f"ncnn==1.0.{release}")
    write_launcher(home, sys.executable)


def set_up_arm(home):
    base = home / "base"
    if not base.exists():
        source = ["--platform", "linux-aarch64", "--override-channels", "--channel", "conda-forge", "--no-pyc"]
        packages = [f"python={ARM_PYTHON}", "libstdcxx", "libgomp"]
        subprocess.run(["micromamba", "create", "--quiet", "--yes", "--prefix", base, *source, *packages], check=True)
    platforms = ["--platform", "manylinux_2_28_aarch64", "--platform", "manylinux2014_aarch64"]
    install(home, *platforms, "--python-version", ARM_PYTHON, "numpy", "ncnn")
    libraries = f"LD_LIBRARY_PATH={base / 'lib'}:{ARM_SYSTEM / 'lib'}"
    emulator = ["qemu-aarch64-static", "-cpu", ARM_PROCESSOR, "-L", ARM_SYSTEM, "-E", libraries]
    write_launcher(home, *emulator, base / "bin" / f"python{ARM_PYTHON}")


def main(folder):
    if not (shutil.which("micromamba") and shutil.which("qemu-aarch64-static") and (ARM_SYSTEM / "lib").is_dir()):
        sys.exit(
            "Arm cannot be emulated yet: install micromamba, and `apt-get install qemu-user-static libc6-arm64-cross`"
        )
    for release in RELEASES:
        set_up_release(folder / release, release)
    set_up_arm(folder / "arm")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve())
