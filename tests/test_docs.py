"""The manual builds, and its code runs. A block marked `py`, not `python`, is left out."""

import doctest
import re
import subprocess
import sys
from pathlib import Path

import pytest

from pyomo_spca import estimator, selection
from pyomo_spca.analysis import components, single

ROOT = Path(__file__).parents[1]
PAGES = {
    page.name: re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.M)
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
}


@pytest.mark.parametrize("page", [name for name, blocks in PAGES.items() if blocks])
def test_a_page_s_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    exec(compile("\n".join(PAGES[page]), page, "exec"), {})


def test_the_first_output_shown_is_the_one_printed(capsys):
    exec(PAGES["getting-started.md"][0], {})
    assert capsys.readouterr().out in (ROOT / "docs" / "getting-started.md").read_text("utf-8")


@pytest.mark.parametrize("module", [components, estimator, single, selection])
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(module)
    assert attempted > failed == 0


def test_the_manual_builds_without_warnings(tmp_path):
    command = [sys.executable, "-m", "sphinx", "-W", "-q", ROOT / "docs", tmp_path]
    build = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert build.returncode == 0, build.stderr
