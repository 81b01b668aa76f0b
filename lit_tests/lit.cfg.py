"""Run these with `lit lit_tests`, or through pytest (tests/api/cli/test_lit.py)."""

import os
import sysconfig
import tempfile
from importlib.util import find_spec
from pathlib import Path

import lit.formats

config = globals()["config"]  # lit defines it
lit_config = globals()["lit_config"]

config.name = "tilery"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".tile", ".rs"]
config.test_source_root = str(Path(__file__).parent)
config.test_exec_root = lit_config.params.get("scratch") or str(
    Path(tempfile.gettempdir(), f"tilery-lit-{os.getuid()}")
)

# `tilery` is this Python's; FileCheck, `not`, `count` and `split-file` come with the LLVM wheel.
llvm = Path(find_spec("llvm").submodule_search_locations[0], "bin")
folders = [sysconfig.get_path("scripts"), str(llvm), os.environ["PATH"]]
config.environment.update(PATH=os.pathsep.join(folders), TILERY_CACHE="off", TILERY_TRACEBACK="1")
