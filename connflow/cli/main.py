"""The ``connflow`` command."""

import io
import os
import sys
from collections.abc import Sequence

from connflow.cli.parser import parse
from connflow.errors import InputError, Stopped, counted
from connflow.study.workers import lasting_imports, set_environment, warm_up

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0 if all was done, 1 if some runs or analyses failed, and 2 if nothing could be computed."""
    set_environment()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the terminal's encoding lacks
    try:
        command, parsed = parse(sys.argv[1:] if arguments is None else arguments)
        if command in ("run", "demo") and getattr(parsed, "execution.plugin", None) in (None, "MultiProc"):
            warm_up()
        with lasting_imports():
            from connflow.cli.commands import COMMANDS

        return COMMANDS[command](parsed)
    except Stopped as error:
        print(f"\nconnflow stopped: {error}", file=sys.stderr)
        return 1
    except InputError as error:
        lines = "".join("\n  - " + problem.replace("\n", "\n    ") for problem in error.problems)
        print(f"connflow found {counted(len(error.problems), 'problem')}:{lines}", file=sys.stderr)
        return 2
    except BrokenPipeError:  # as in `connflow init | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        print(f"connflow stopped: {error}. Check the path, its permissions and the free space.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("\nInterrupted. The same command carries on where this one stopped.", file=sys.stderr)
        return _INTERRUPTED
