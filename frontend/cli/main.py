"""The options of the `agog` command, and its exit codes."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from collections.abc import Sequence

from agog.frontend import VERSION
from agog.frontend.cli import building, compiling, system
from agog.frontend.cli.files import Failure, Misuse

FAILED, MISUSED, INTERRUPTED = 1, 2, 130

_EPILOG = "Exit codes: 0 for success, 1 for input that cannot be read or compiled, 2 for a wrong option."


def _add_input(command: argparse.ArgumentParser) -> None:
    command.add_argument("file", nargs="?", default="-", metavar="FILE", help="IR text; - or none is stdin")
    command.add_argument(
        "--passes", default="", metavar="A,B", help="passes to run first; module:function is one of your own"
    )
    command.add_argument(
        "--load", action="append", default=[], metavar="MODULE", help="import a module that adds ops"
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "agog", description="Look into agog's compiler, or build with it.", epilog=_EPILOG
    )
    parser.add_argument("--version", action="version", version=f"agog {VERSION}")
    commands = parser.add_subparsers(title="commands", dest="command", required=True)

    def command(name: str, summary: str, run: object) -> argparse.ArgumentParser:
        added = commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", epilog=_EPILOG
        )
        added.set_defaults(run=run)
        return added

    opt = command("opt", "check IR text, run passes on it, and print it", compiling.opt)
    _add_input(opt)
    formats = ", ".join(compiling.FORMATS)
    opt.add_argument("--emit", choices=compiling.FORMATS, metavar="STAGE", help=f"then go on to: {formats}")
    opt.add_argument("-o", "--output", default="-", metavar="FILE", help="where to write; stdout by default")
    opt.add_argument("--locations", action="store_true", help="print where each op came from")
    opt.add_argument(
        "--print-after-all", action="store_true", help="print the graph to stderr after each pass"
    )
    opt.add_argument("--timing", action="store_true", help="print the time of each pass to stderr")
    opt.add_argument("--list-passes", action="store_true", help="list the passes, and exit")

    view = command("view", "write a web page that shows every stage of IR text", compiling.view)
    _add_input(view)
    view.add_argument("-o", "--output", default="-", metavar="FILE", help="where to write; stdout by default")

    build = command("build", "compile a saved function to a library that needs no Python", building.build)
    build.add_argument("file", metavar="FILE", help="what ag.save_function wrote")
    build.add_argument(
        "-o", "--output", required=True, metavar="FILE", help="libname.so, or name.o, which needs no linker"
    )
    build.add_argument(
        "--cpu", default="native", metavar="NAME", help="such as x86-64-v3; this one by default"
    )
    build.add_argument("--name", metavar="NAME", help="of the entry point; the function's own by default")

    command("info", "show the versions, the processor, the devices and the disk cache", system.info)
    cache = command("cache", "manage the disk cache of compiled code", system.cache)
    cache.add_argument("action", choices=["clear", "path"], help="delete every entry, or print the folder")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        options.run(options)
        sys.stdout.flush()
    except Failure as failure:
        print(failure, file=sys.stderr)
        return MISUSED if isinstance(failure, Misuse) else FAILED
    except BrokenPipeError:  # The reader has had enough, as `head` does.
        with contextlib.suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0
