"""Telling installed code, which workers import, from loose code, which must be sent to them."""

import hashlib
import inspect
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import cloudpickle

OURS = "byzgame"
_HOMES = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())


def package_of(module: str) -> str:
    return module.partition(".")[0]


def is_installed(module: str) -> bool:
    """An editable install is not, since its files change under the same version."""
    package = package_of(module)
    if package == OURS or package in sys.builtin_module_names:
        return True
    if package == "__main__":
        return False
    places = _places(package)
    return bool(places) and all(
        place.startswith(_HOMES) or not {"site-packages", "dist-packages"}.isdisjoint(Path(place).parts)
        for place in places
    )


def can_be_imported(module: str) -> bool:
    return bool(_places(package_of(module)))


def _places(package: str) -> list[str]:
    if (loaded := sys.modules.get(package)) is not None:
        file, folders = (getattr(loaded, "__dict__", {}).get(key) for key in ("__file__", "__path__"))
    elif package and (spec := find_spec(package)):
        file, folders = spec.origin, spec.submodule_search_locations
    else:
        return []
    return [str(file)] if file else list(folders or ())


@cache
def release_of(package: str) -> str:
    """A hash of the installer's list of its files and their hashes, which shows a reinstall too."""
    if package == OURS or package in sys.stdlib_module_names:
        return package
    try:
        found = [metadata.distribution(package)]
    except metadata.PackageNotFoundError:
        found = list(map(metadata.distribution, sorted(_providers().get(package, []))))
    lines = [each.version for each in found]
    for each in found:
        listed = (each.read_text("RECORD") or "").splitlines()
        lines += sorted(line for line in listed if line.startswith(package) and ".pyc," not in line)
    return hashlib.sha256("\n".join([package, *lines]).encode()).hexdigest()


@cache
def _providers() -> dict[str, list[str]]:
    return dict(metadata.packages_distributions())


def is_compiled(module: str) -> bool:
    return str(getattr(sys.modules.get(module), "__dict__", {}).get("__file__")).endswith((".so", ".pyd"))


@contextmanager
def loose_code_by_value() -> Iterator[None]:
    """Inside, cloudpickle sends the code of loose modules along, and not just their names."""
    registered = cloudpickle.list_registry_pickle_by_value()
    installed = cache(is_installed)
    with ExitStack() as undo:
        for name, module in list(sys.modules.items()):
            if installed(package_of(name)) or name in registered or is_compiled(name):
                continue
            if inspect.ismodule(module) and name == vars(module).get("__name__"):
                cloudpickle.register_pickle_by_value(module)
                undo.callback(cloudpickle.unregister_pickle_by_value, module)
        yield
