"""Runs the examples of one Markdown page, in order, in the current folder.

`python` blocks share a namespace, and each line of an `sh` block is a command. A comment on the line before a block
changes that: `<!-- not run: WHY -->` skips it, and `<!-- file: NAME -->` saves it as a file.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

BLOCK = re.compile(r"(?:^<!-- (not run|file): ([^\n]*?) -->\n+)?^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PROGRAMS = {"canon": [sys.executable, "-m", "canon"], "python": [sys.executable]}


def examples(page):
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [block for block in blocks if block[0] == "file" or (not block[0] and block[2] in ("python", "sh"))]


def run(page):
    sys.path.insert(0, "")
    namespace = {"__name__": "example"}
    for directive, argument, language, text in examples(page):
        if directive == "file":
            Path(argument).write_text(text, encoding="utf-8")
        elif language == "python":
            exec(compile(text, page.name, "exec"), namespace)
        else:
            for line in text.replace("\\\n", " ").splitlines():
                if words := shlex.split(line, comments=True):
                    subprocess.run([*PROGRAMS[words[0]], *words[1:]], check=True)


if __name__ == "__main__":
    run(Path(sys.argv[1]))
