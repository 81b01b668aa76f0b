"""`python -m tilery.cutile ...`: runs `python ...` with every `ct.launch` going through Tilery."""

import os
import sys

_USAGE = "usage: python -m tilery.cutile (script.py | -m module | -c command) [arguments]"

if sys.argv[1:] in ([], ["-h"], ["--help"]):
    print(_USAGE, file=sys.stdout if sys.argv[1:] else sys.stderr)
    sys.exit(0 if sys.argv[1:] else 2)
# Through the environment, so that it reaches the program's own workers, such as pytest's.
startup = os.path.join(os.path.dirname(__file__), "startup")
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (startup, os.environ.get("PYTHONPATH"))))
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
