"""The package as users get it: installed outside the checkout, typed, and as the README shows it."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FOLDERS = ("schemas", "state", "topics", "processors", "sdk")


def run(*command, cwd, **environment):
    done = subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True, check=False)
    return done.returncode, done.stdout + done.stderr


def must(*command, cwd, **environment):
    code, output = run(*command, cwd=cwd, **environment)
    assert code == 0, output
    return output


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    for name in (*FOLDERS, "src"):
        shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    must("git", "init", "-q", cwd=folder)
    must("git", "add", ".", cwd=folder)
    must("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-qm", "Test", cwd=folder)
    return folder


def install(requirement, folder):
    """Gives the Python of a new environment. It borrows this one's libraries, but not its editable sagastream."""
    must(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=folder)
    (site,) = folder.glob("venv/lib/*/site-packages")
    must(sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, requirement, cwd=folder)
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    assert {path.name for path in site.iterdir() if "." not in path.name} == {"bin", "sagastream"}
    return folder / "venv/bin/python"


@pytest.fixture(scope="module")
def from_wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    must(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", repository, cwd=folder)
    return install(next(folder.glob("*.whl")), folder)


@pytest.fixture(scope="module")
def from_git(repository, tmp_path_factory):
    return install(f"git+file://{repository}", tmp_path_factory.mktemp("git"))


@pytest.mark.parametrize("source", ["from_wheel", "from_git"])
def test_an_installed_copy_runs_the_examples(request, source, tmp_path):
    python = request.getfixturevalue(source)
    shutil.copytree(ROOT / "examples", tmp_path, dirs_exist_ok=True)
    assert str(python.parent.parent) in must(
        python, "-c", "import sagastream; print(sagastream.__file__)", cwd=tmp_path
    )
    command = (python, "-m", "sagastream")
    must(*command, "produce", "orders.jsonl", "--wait", cwd=tmp_path / "checkout")
    assert must(*command, "list", "--status", "failed", "--json", cwd=tmp_path / "checkout").count('"run_id"') == 4
    must(*command, "check", cwd=tmp_path / "ticket_import")
    must(*command, "init", "fresh", cwd=tmp_path)


def test_the_wheel_has_every_file(from_wheel):
    (package,) = from_wheel.parent.parent.glob("lib/*/site-packages/sagastream")
    for name in FOLDERS:
        for path in (ROOT / name).rglob("*"):
            if path.is_file() and "__pycache__" not in path.parts:
                assert (package / path.relative_to(ROOT / "sdk" if name == "sdk" else ROOT)).exists()


def test_mypy_checks_arguments_and_results_at_the_call(from_wheel, tmp_path):
    example = (ROOT / "examples/fulfilment/app.py").read_text()
    mistakes = [
        "await ctx.action(charge, order.total, order.total)",
        "await ctx.action(pick, order.shipments[0]).compensate_with(put_back, 7)",
        "await ctx.child(deliver, order)",
        "tote: int = await ctx.action(pick, order.shipments[0])",
        "parcel: Parcel = await ctx.child(deliver, order.shipments[0]).continue_on_failure()",
        "name: str = await ctx.signal('approval', Approval)",
        "client.start(fulfil, 'o1')",
        "count: int = client.start(fulfil, order).result()",
    ]
    header = "import sagastream\nasync def wrong(ctx: Context, order: Order, client: sagastream.Client) -> None:\n"
    (tmp_path / "right.py").write_text(example)
    (tmp_path / "wrong.py").write_text(example + header + "".join(f"    {line}\n" for line in mistakes))
    _, output = run(from_wheel, "-m", "mypy", "--strict", "right.py", "wrong.py", cwd=tmp_path)
    first = (example + header).count("\n") + 1
    found = {(name, int(line)) for name, line in re.findall(r"^(\S+):(\d+): error", output, re.MULTILINE)}
    assert found == {("wrong.py", first + offset) for offset in range(len(mistakes))}, output


def test_the_readmes_saga_runs(tmp_path):
    code, printed = re.search(
        r"```python\n(.*?)```.*?```text\n(.*?)```", (ROOT / "README.md").read_text(), re.S
    ).groups()
    assert len(code.splitlines()) < 30
    (tmp_path / "trip.py").write_text(code)
    assert must(sys.executable, "trip.py", cwd=tmp_path) == printed


def test_the_docs_links_lead_somewhere():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/*.md")):
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
