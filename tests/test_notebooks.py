"Every notebook runs from a fresh kernel, its exercises are sound, and the package is what the notebooks export."

import ast
import difflib
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parent.parent
NOTEBOOKS = sorted(path for path in (ROOT / "nbs").rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts)
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.relative_to(ROOT / "nbs").as_posix())


def check_call(cell):
    "The `check(...)` call that ends an exercise cell, or None."
    if cell.cell_type != "code" or not re.search(r"^check\(", cell.source, re.MULTILINE):
        return None
    return ast.unparse(ast.parse(cell.source).body[-1])


def with_solutions(cells):
    "The cells, with a proof after each exercise that its blank fails and its solution passes."
    for cell, following in zip(cells, [*cells[1:], None], strict=True):
        yield cell
        if following and "<summary>Solution</summary>" in following.source:
            call = check_call(cell)
            assert call, f"A solution follows a cell that is no exercise:\n{cell.source}"
            solution = re.search(r"```python\n(.*?)```", following.source, re.DOTALL)[1]
            proof = f"assert not {call}.correct\n{solution}\nverdict = {call}\nassert verdict.correct, verdict"
            yield nbformat.v4.new_code_cell(proof)


@each_notebook
def test_runs_from_a_fresh_kernel(path, tmp_path):
    notebook = nbformat.read(path, 4)
    notebook.cells = list(with_solutions(notebook.cells))
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": str(tmp_path)}}).execute()


@each_notebook
def test_reads_well_without_a_kernel(path):
    notebook = nbformat.read(path, 4)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert path.stat().st_size < 600_000
    assert "widgets" not in notebook.metadata
    assert not [output for output in outputs if output.output_type == "error"]
    drawing = [cell for cell in notebook.cells if re.search(r"^(show\(|figure$)", cell.source, re.MULTILINE)]
    assert [cell.source for cell in drawing if cell.cell_type == "code" and not cell.outputs] == []
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    links = re.findall(r"\]\((?!https?:|#)([^)#\s]+\.(?:ipynb|md|png))", prose)
    assert [link for link in links if not (path.parent / link).exists()] == []
    if path.parent.name[0].isdigit():
        assert any(kind.startswith("image/") for output in outputs for kind in output.get("data", {}))
        assert 2 <= prose.count("<summary>Solution</summary>") <= 3


def test_export_is_current(tmp_path):
    shutil.copytree(ROOT / "nbs", tmp_path / "nbs")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    subprocess.run([Path(sys.executable).with_name("nbdev-export")], cwd=tmp_path, check=True)

    def modules(root):
        return {path.relative_to(root): path.read_text("utf-8") for path in (root / "wsod_explore").rglob("*.py")}

    committed, exported = modules(ROOT), modules(tmp_path)
    differences = [
        line
        for name in sorted(committed.keys() | exported.keys())
        for line in difflib.unified_diff(
            committed.get(name, "").splitlines(), exported.get(name, "").splitlines(), str(name), "nbs", lineterm=""
        )
    ]
    assert not differences, "Run `make export`.\n" + "\n".join(differences)
