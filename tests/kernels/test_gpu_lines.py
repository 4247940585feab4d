"""Counts the lines that only a GPU runs. As a script, it rewrites their table in the docs."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGE, PACKAGE = ROOT / "docs/gpu.md", ROOT / "loader/refgame"
HEAD = "| File under `loader/refgame/` | Lines |\n| --- | --- |\n"
NAMES_CUDA = re.compile(r'torch\.cuda\.|CudaDevice\(|"mixed"')


def code_lines(text):
    """Those that are not blank, a comment or a docstring."""
    lines = text.splitlines()
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            lines[node.lineno - 1 : node.end_lineno] = [""] * (node.end_lineno - node.lineno + 1)
    return [line for line in map(str.strip, lines) if line and not line.startswith("#")]


def table():
    counts = {}
    for file in sorted(PACKAGE.rglob("*.py")):
        name, lines = file.relative_to(PACKAGE).as_posix(), code_lines(file.read_text("utf-8"))
        if count := sum(
            name == "_kernels/devices/cuda.py" or bool(NAMES_CUDA.search(x)) for x in lines
        ):
            counts[f"`{name}`"] = count
    counts["In all"] = sum(counts.values())
    return "".join(f"| {name} | {count} |\n" for name, count in counts.items())


def test_the_docs_count_the_lines_that_only_a_gpu_runs():
    listed = PAGE.read_text("utf-8").partition(HEAD)[2]
    assert listed == table(), "run `python tests/test_gpu_lines.py`"


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text("utf-8").partition(HEAD)[0] + HEAD + table(), "utf-8")
