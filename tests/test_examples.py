"""Every script in examples/ runs to its end, with no arguments, in an empty folder.

A script names the solvers that it cannot do without in a comment: `# Needs: ipopt glpk`.
"""

import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))


@pytest.mark.parametrize("script", EXAMPLES, ids=lambda script: script.stem)
def test_example_runs(script, require_solver, tmp_path, monkeypatch, capsys):
    for names in re.findall(r"^# Needs: (.*)$", script.read_text(encoding="utf-8"), re.MULTILINE):
        for name in names.split():
            require_solver(name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setattr(sys, "argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")
    printed = capsys.readouterr().out
    assert re.search(r"\d\.\d", printed)
    assert not re.search(r"\b(nan|None|inf|infeasible)\b", printed)
