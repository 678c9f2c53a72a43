"""The runtime's imports point down the list in its docstring."""

import re
from pathlib import Path

from vloop_otel import runtime


def test_each_part_imports_only_those_below_it():
    lines = runtime.__doc__.splitlines()[2:]
    order = [name for line in lines for name in re.findall(r"\w+", line.partition("  ")[0])]
    folder = Path(runtime.__file__).parent
    for path in set(folder.rglob("*.py")) - {Path(runtime.__file__)}:
        part = path.relative_to(folder).parts[0].removesuffix(".py")
        imported = re.findall(r"from vloop_otel\.runtime(?:\.| import )(\w+)", path.read_text(encoding="utf-8"))
        assert set(imported) <= set(order[order.index(part) :]), path
