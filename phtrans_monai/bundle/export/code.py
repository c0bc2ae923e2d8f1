"""The code of an exported bundle: the modules that its configs lead to, whether ours or the user's own."""

import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from ...base.configs import Config
from ...base.errors import UserError
from ...base.progress import listing, say
from ..writer import TEMPLATES
from .imports import imported_names, names_in_config

PACKAGE = Path(__file__).parents[2]
SCRIPTS = "scripts"  # MONAI's name for the package in which a bundle keeps its code
INSTALLED = {"site-packages", "dist-packages"}


@dataclass
class Code:
    """What some configs need in order to run.

    Args:
        files: The files to copy, each with its path from the folder that holds its top-level package.
        libraries: The installed top-level modules that those files and the configs import.
    """

    files: dict[Path, Path] = field(default_factory=dict)
    libraries: set[str] = field(default_factory=set)


def find_code(configs: Iterable[Config]) -> Code:
    """Follow the targets and expressions of `configs` through every import."""
    code = Code()
    names = sorted({name for config in configs for name in names_in_config(config)})
    _require_importable(names)
    for name in names:  # The list grows on the way.
        top = name.partition(".")[0]
        if top in sys.stdlib_module_names or not (root := _root_of(top)):
            continue
        if top != PACKAGE.name and INSTALLED.intersection(root.parts):
            code.libraries.add(top)
            continue
        for path in _modules_along(name, root):
            if path not in code.files:
                code.files[path] = path.relative_to(root)
                names += sorted(imports_of(path, root))
    _add_data_files(code.files)
    return code


def imports_of(module: Path, root: Path) -> frozenset[str]:
    """Return the dotted names that the file `module` imports. `root` is the folder that holds its top-level package."""
    return imported_names(module.read_bytes(), ".".join(module.relative_to(root).parent.parts))


def write_code(code: Code, folder: Path) -> None:
    """Write the bundle's `scripts` package, which also serves as a folder of top-level modules."""
    for path, place in code.files.items():
        target = (folder.parent if place.parts[0] == SCRIPTS else folder) / place
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target)
    shutil.copyfile(TEMPLATES / "scripts.py.j2", folder / "__init__.py")
    if own := [str(path) for path, place in code.files.items() if place.parts[0] != PACKAGE.name]:
        say(f"The configs need code of your own, so the export holds {listing(own, most=20)}.")


@contextmanager
def own_code_importable(bundle: Path) -> Iterator[None]:
    """Let Python find the modules that a bundle keeps in its `scripts` folder, as it does while the bundle runs."""
    folders = [str(bundle.resolve()), str(bundle.resolve() / SCRIPTS)]
    sys.path[:0] = folders
    try:
        yield
    finally:
        for folder in folders:
            sys.path.remove(folder)


def _require_importable(names: Iterable[str]) -> None:
    for name in names:
        if (top := name.partition(".")[0]) not in (SCRIPTS, *sys.stdlib_module_names) and not _root_of(top):
            raise UserError(f"The configs name {name}, but there is no module '{top}'. Export from where it lies.")


def _root_of(top: str) -> Path | None:
    """Return the folder that holds a top-level module or package, if Python can find it."""
    if top == PACKAGE.name:
        return PACKAGE.parent
    spec = find_spec(top) if top != SCRIPTS else PathFinder.find_spec(top)  # Another bundle's may be loaded.
    place = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
    return Path(place).parent if place else None


def _modules_along(name: str, root: Path) -> Iterator[Path]:
    """Yield the files that Python runs in order to reach a dotted name, also through a package's lazy imports."""
    folder, parts = root, name.split(".")
    for depth, part in enumerate(parts, start=1):
        if not (folder / part).is_dir():
            if (module := folder / f"{part}.py").exists():
                yield module
            elif (stub := folder / "__init__.pyi").exists():
                for target in imports_of(stub, root):
                    yield from _modules_along(target, root) if target.endswith(f".{part}") else ()
            return
        folder /= part
        if (folder / "__init__.py").exists() and parts[:depth] != [SCRIPTS]:
            yield folder / "__init__.py"


def _add_data_files(files: dict[Path, Path]) -> None:
    """Add our stubs, and each template or table of ours whose name the code or another template has in quotes."""
    unused = {path for path in PACKAGE.rglob("*.*") if path.suffix not in (".py", ".pyc")}
    readers = [path for path in files if path.is_relative_to(PACKAGE)]
    for reader in readers:  # The list grows on the way.
        text = reader.read_text("utf-8")
        named = {path for path in unused if f'"{path.name}"' in text or path == reader.with_suffix(".pyi")}
        unused -= named
        readers += named
    files |= {path: path.relative_to(PACKAGE.parent) for path in readers}
