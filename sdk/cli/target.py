"""From `--app` to an `App`, or to the bare name of one."""

import glob
import importlib
import importlib.util
import os
import re
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from sagastream.app import App, topic_part
from sagastream.processors.entities.problems import CompileError
from sagastream.schemas.errors import SagastreamError, UsageError

_ENTITY_SUFFIXES = (".yaml", ".yml", ".causet")
_DECLARES_STATE = re.compile(rb"^(?:\xef\xbb\xbf)?state:", re.MULTILINE)
_FORMS = "give --app a Python file, module:name, or a folder with an app.py or entity files"


def find_app(target: str) -> App | str:
    where, _, name = (target, "", "") if Path(target).exists() else target.partition(":")
    path = Path(where).expanduser()
    module_file = Path(where.replace(".", "/") + ".py")
    if path.is_dir() and (path / "app.py").is_file():
        return _from_file(path / "app.py", name)
    if path.is_file() and path.suffix == ".py":
        return _from_file(path, name)
    if name and "/" not in where and path.suffix != ".py":
        return _pick(_guarded(where, Path.cwd(), lambda: importlib.import_module(where)), where, name)
    if module_file.is_file():
        return _from_file(module_file, name)
    if path.is_dir() or (path.is_file() and path.suffix in _ENTITY_SUFFIXES):
        return _from_entities(path)
    if path.exists() or "/" in target or path.suffix in (".py", *_ENTITY_SUFFIXES):
        raise UsageError(f"{where} {'is no app' if path.exists() else 'does not exist'}: {_FORMS}")
    return topic_part("an app's name", target)


def holds_app(folder: Path) -> bool:
    """The current folder may be anything, so this looks only a little way down, and YAML must declare a state."""
    if (folder / "app.py").is_file():
        return True
    files = (folder / name for pattern in ("*", "*/*") for name in glob.iglob(pattern, root_dir=folder))
    return any(
        file.suffix == ".causet" or _DECLARES_STATE.search(file.read_bytes())
        for file in files
        if file.suffix in _ENTITY_SUFFIXES and file.is_file() and os.access(file, os.R_OK)
    )


def name_after(path: Path) -> str:
    """A file's or folder's name, reduced to what a topic's name allows."""
    return re.sub(r"[^A-Za-z0-9_-]+", "-", path.resolve().stem).strip("-")[:100] or "app"


def _from_entities(path: Path) -> App:
    try:
        return App(entities=path)
    except CompileError:
        raise
    except UsageError:  # the files name no app
        return App(name_after(path), entities=path)


def _from_file(file: Path, name: str) -> App:
    """Imported under the name that its neighbours and tests use, since stored failures name classes by module."""
    path = file.resolve()
    root = next(folder for folder in path.parents if not (folder / "__init__.py").is_file())
    dotted = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")

    def execute() -> ModuleType:
        if root != path.parent:
            return importlib.import_module(dotted)
        spec = importlib.util.spec_from_file_location(dotted, path)
        assert spec is not None and spec.loader is not None
        module = sys.modules[dotted] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    return _pick(_guarded(str(file), root, execute), str(file), name)


def _guarded(target: str, root: Path, load: Callable[[], ModuleType]) -> ModuleType:
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    try:
        return load()
    except CompileError:  # it names its own files and lines
        raise
    except Exception as error:
        frames = [it for it in traceback.extract_tb(error.__traceback__) if Path(it.filename).is_relative_to(root)]
        frames = [it for it in frames if "site-packages" not in it.filename and it.filename != __file__]
        place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
        cause = error if isinstance(error, SagastreamError) else f"{type(error).__name__}: {error}"
        raise UsageError(f"can't load {target}: {cause}{place}") from error


def _pick(module: ModuleType, target: str, name: str) -> App:
    apps = {key: value for key, value in vars(module).items() if isinstance(value, App)}
    if not apps:
        raise UsageError(f'{target} has no App: add `app = App("name")` at its top level')
    if not name and len(set(apps.values())) == 1:
        return apps.popitem()[1]
    if (name or "app") not in apps:
        raise UsageError(f"{target} has no App named {name or 'app'}: write {target}:{' or :'.join(apps)}")
    return apps[name or "app"]
