"""The `canon` command. Each sub-command imports what it needs when it runs, so that `--help` is quick."""

from canon.cli.app import main

__all__ = ["main"]
