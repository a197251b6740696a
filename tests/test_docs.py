import re
import subprocess
import sys
from pathlib import Path

from gyrec.config.reference import page

ROOT = Path(__file__).parent.parent


def test_the_configuration_page_is_up_to_date():
    assert (ROOT / "docs/configuration.md").read_text() == page()


def test_the_python_example_runs(tmp_path):
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)
    assert "sku-" in subprocess.check_output([sys.executable, "-c", example], cwd=tmp_path, text=True)


def test_links_lead_somewhere():
    for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", path.read_text()):
            assert (path.parent / target).exists(), f"{path.name} links to {target}"
