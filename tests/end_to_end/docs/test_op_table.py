import runpy
from pathlib import Path

from tilery.dialect.definition import OPS

SCRIPT = runpy.run_path(str(Path(__file__).parents[3] / "scripts" / "op_table.py"))


def test_op_table_is_current():
    page = SCRIPT["PAGE"].read_text(encoding="utf-8")
    assert page == SCRIPT["current_page"](), "run `python scripts/op_table.py`"
    assert [op.name for op in OPS.values() if f"| `{op.name}` |" not in page] == []
