import re
import runpy
from pathlib import Path

GUIDE = Path(__file__).parents[3] / "docs" / "entities.md"


def test_the_first_app_of_the_guide_runs(tmp_path, monkeypatch):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", GUIDE.read_text(encoding="utf-8"), re.DOTALL))
    (tmp_path / "parcels.yaml").write_text(blocks["yaml"])
    (tmp_path / "first.py").write_text(blocks["python"])
    monkeypatch.chdir(tmp_path)

    assert runpy.run_path("first.py")["receipt"].entity_id == "p1"
