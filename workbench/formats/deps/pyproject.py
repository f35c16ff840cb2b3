"""pyproject.toml, uv.lock and a script's inline metadata. Only what decides the packages goes into the recipe."""

import configparser
import glob
import json
import os
import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from workbench.formats.deps.needs import LocalProject, Needs
from workbench.formats.text.sanitize import plain, quoted, typesetting
from workbench.formats.text.textfile import read_text
from workbench.model.errors import InputError

if TYPE_CHECKING:
    from packaging.requirements import Requirement

LARGEST_LOCK_BYTES = 64 * 2**20
_COMPILING_BACKENDS = ("maturin", "mesonpy", "scikit_build_core")
_OF_THE_CLIENT = ("workspace", "sources", "cache-dir", "cache-keys", "required-version", "build-backend", "package")
_LOCAL_SOURCES = ("editable", "directory", "virtual")

Table = dict[str, Any]


def load_toml(path: str, text: str | None = None) -> Table:
    text = read_text(path, LARGEST_LOCK_BYTES) if text is None else text
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+),", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else ""
        capitals = " Write true and false in lower case." * bool(re.search(r"=\s*(True|False|TRUE|FALSE)\b", line))
        raise InputError(f"{plain(path)} is not valid TOML: {error}.{typesetting(line) or capitals}") from None
    except (RecursionError, ValueError):
        raise InputError(f"{plain(path)} is nested too deeply or has too long a number to be read.") from None


def at(table: Any, dotted: str, default: Any = None) -> Any:
    for key in dotted.split("."):
        table = table.get(key) if isinstance(table, dict) else None
    return default if table is None else table


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def requirement(text: str, where: str) -> "Requirement":
    from packaging.requirements import InvalidRequirement, Requirement  # It is slow to import, and a lock needs none.

    try:
        return Requirement(text)
    except InvalidRequirement as error:
        shown = quoted(re.sub(r"://\S+@", "://", text))
        advice = typesetting(text) or f" {plain(str(error).splitlines()[0])}."
        raise InputError(f"{plain(where)}: {shown} is not a requirement.{advice}") from None


def _inline_metadata(path: str) -> str:
    """Each line keeps its number."""
    lines = [line.rstrip() for line in read_text(path).split("\n")]
    if "# /// script" not in lines:
        raise InputError(f"{plain(path)} has no `# /// script` block. `uv add --script FILE PACKAGE` writes one.")
    first = lines.index("# /// script") + 1
    for at in range(first, len(lines)):
        if lines[at] == "# ///":
            return "\n" * first + "\n".join(line[1:] for line in lines[first:at]) + "\n"
        if lines[at] and not lines[at].startswith("#"):
            break
    raise InputError(
        f"{plain(path)}, line {first}: this block is not closed. Start each line with #, and end it with `# ///`."
    )


def read_script(path: str, needs: Needs) -> None:
    table = load_toml(path, _inline_metadata(path))
    gathering = Gathering(needs)
    gathering.take_settings({"project": table, **table}, os.path.dirname(path))
    gathering.add(_listed(table, "dependencies", path), table, path)
    gathering.finish()


def read_project(folder: str, needs: Needs) -> None:
    """One with no lock file, which each host resolves for itself."""
    path = f"{folder}/pyproject.toml"
    table, gathering = load_toml(path), Gathering(needs)
    root = workspace_root(folder)
    gathering.take_settings(table if root == folder else load_toml(f"{root}/pyproject.toml"), root)
    needs.requires_python = at(table, "project.requires-python", needs.requires_python)
    gathering.add_project(folder)
    gathering.add(_default_groups(table, path), table, path)
    gathering.finish()


def read_lock(folder: str, needs: Needs) -> None:
    """`folder` is the project, whose lock file may be its workspace's."""
    root = workspace_root(folder)
    path, text = f"{root}/uv.lock", read_text(f"{root}/uv.lock", LARGEST_LOCK_BYTES)
    # Listing the wheels takes most of the time to parse it.
    lock = load_toml(path, re.sub(r'(?m)^(    \{ url = "|sdist = \{ url = ").*', "", text))
    table = load_toml(f"{folder}/pyproject.toml")
    if "version" not in lock:
        raise InputError(f"{plain(path)} is not a lock file of uv. `uv lock` writes one.")
    for package in lock.get("package", ()):
        source = package.get("source", {})
        if local := next((source[kind] for kind in _LOCAL_SOURCES if kind in source), None):
            place = os.path.normpath(os.path.join(root, local))
            _check_is_current(package, _own_table(place), path)
            add_local(place, needs, package.get("version"))
        elif "path" in source:
            needs.add_wheel(os.path.normpath(os.path.join(root, source["path"])))
        elif "://" not in source.get("registry", "://"):
            for wheel in [*package.get("wheels", ()), package.get("sdist", {})]:
                if "path" in wheel:
                    needs.files[f"links/{wheel['path']}"] = os.path.join(root, source["registry"], wheel["path"])
    text = re.sub(r'registry = "(?![^"]*://)[^"]*"', 'registry = "links"', needs.without_logins(text))
    needs.locked_urls = list(dict.fromkeys(re.findall(r'\{ url = "(https?://[^/"]*/)', text)))
    needs.locked_urls += re.findall(r'\{ url = "(file:[^"]*)', text)[:1]
    needs.requires_python = lock.get("requires-python", "")
    settings = {key: value for key, value in at(table, "tool.uv", {}).items() if key not in _OF_THE_CLIENT}
    settings["index"] = [each for each in settings.get("index", ()) if "://" in each.get("url", "")]
    stub = {"dependency-groups": dict.fromkeys(table.get("dependency-groups", ()), ()), "tool": {"uv": settings}}
    if name := at(table, "project.name"):
        stub["project"] = {"name": name, "version": "0", "requires-python": needs.requires_python or ">=3"}
    needs.texts |= {"uv.lock": text, "pyproject.toml": needs.without_logins(_write_toml(stub))}


def _check_is_current(package: Table, table: Table, path: str) -> None:
    """A job must not run without a package that was added since the lock was made."""
    metadata = package.get("metadata", {})
    locked = [
        *metadata.get("requires-dist", ()),
        *(x for each in at(metadata, "requires-dev", {}).values() for x in each),
    ]
    spelt = {each["name"] + each.get("specifier", "") for each in locked}
    for text in [*_listed(table, "project.dependencies", path), *_default_groups(table, path)]:
        if text.replace(" ", "").lower() in spelt:
            continue
        wanted = requirement(text, path)
        alike = (each for each in locked if each["name"] == _normal(wanted.name))
        if _normal(wanted.name) != package["name"] and not any(
            wanted.specifier == each.get("specifier", "") or each.keys() & {*_LOCAL_SOURCES, "git", "url", "path"}
            for each in alike
        ):
            raise InputError(f"{plain(path)} is out of date: it lacks {wanted.name}{wanted.specifier}. Run `uv lock`.")


def workspace_root(folder: str) -> str:
    place = folder
    while place != os.path.dirname(place) and not os.path.exists(f"{place}/uv.lock"):
        place = os.path.dirname(place)
        if os.path.isfile(f"{place}/pyproject.toml"):
            return place if folder in _members(place) else folder
    return folder


def _members(root: str) -> list[str]:
    workspace = at(_own_table(root), "tool.uv.workspace", {})

    def matching(key: str) -> set[str]:
        patterns = (os.path.join(glob.escape(root), each) for each in workspace.get(key, ()))
        return {os.path.normpath(path) for pattern in patterns for path in glob.glob(pattern)}

    return [root, *sorted(matching("members") - matching("exclude"))]


def _own_table(folder: str) -> Table:
    return load_toml(f"{folder}/pyproject.toml") if os.path.isfile(f"{folder}/pyproject.toml") else {}


def _listed(table: Table, key: str, path: str) -> list[str]:
    found = at(table, key, [])
    if not isinstance(found, list) or not all(isinstance(each, str) for each in found):
        raise InputError(f'{plain(path)}: {key} must be a list, such as ["numpy>=2"].')
    return found


def _default_groups(table: Table, path: str) -> list[str]:
    groups, wanted = table.get("dependency-groups", {}), at(table, "tool.uv.default-groups", ["dev"])
    names, found = list(groups if wanted == "all" else wanted), []
    for name in names:
        for entry in groups.get(name, ()):
            if isinstance(entry, str):
                found.append(entry)
            elif entry["include-group"] not in names:
                names.append(entry["include-group"])
    return found + (_listed(table, "tool.uv.dev-dependencies", path) if "dev" in names else [])


class Gathering:
    """Flattens projects into the packages that they need from elsewhere."""

    def __init__(self, needs: Needs) -> None:
        self._needs = needs
        self._wanted: dict[str, None] = {}
        self._settings: Table = {}
        self._sources: Table = {}
        self._seen: set[tuple[str, str]] = set()

    def take_settings(self, table: Table, folder: str) -> None:
        settings = {key: value for key, value in at(table, "tool.uv", {}).items() if key not in _OF_THE_CLIENT}
        self._settings = {
            key: value for key, value in settings.items() if key not in ("dev-dependencies", "default-groups")
        }
        for index in self._settings.get("index", ()):
            index["url"] = index["url"] if "://" in index["url"] else os.path.join(folder, index["url"])
            self._needs.locked_urls.append(self._needs.without_logins(index["url"]))
        for link in self._settings.pop("find-links", ()):
            add_links(link, folder, self._needs)
        if "index-url" in settings or any(each.get("default") for each in settings.get("index", ())):
            self._needs.default_index = "-"
            self._needs.locked_urls += (
                [self._needs.without_logins(settings["index-url"])] if "index-url" in settings else []
            )
        self._needs.requires_python = at(table, "project.requires-python", "")

    def add_project(self, folder: str, extras: Iterable[str] = ()) -> None:
        table, path = _own_table(folder), f"{folder}/pyproject.toml"
        add_local(folder, self._needs)
        for extra in ("", *extras):
            if (folder, extra) not in self._seen:
                self._seen.add((folder, extra))
                self.add(self._dependencies(table, folder, extra), table, path)

    def _dependencies(self, table: Table, folder: str, extra: str) -> list[str]:
        path = f"{folder}/pyproject.toml"
        key = f"optional-dependencies.{extra}" if extra else "dependencies"
        if files := at(table, f"tool.setuptools.dynamic.{key}.file"):
            texts = (read_text(os.path.join(folder, name)) for name in ([files] if isinstance(files, str) else files))
            return [
                line for text in texts for each in text.splitlines() if (line := re.sub(r"(^|\s)#.*", "", each).strip())
            ]
        is_hidden = "dependencies" in at(table, "project.dynamic", ())
        if "project" not in table:
            is_hidden = bool(at(table, "tool.poetry")) or any(
                os.path.isfile(f"{folder}/setup.{x}") for x in ("py", "cfg")
            )
        if is_hidden and "requirements.txt" not in self._needs.texts:
            raise InputError(
                f"{plain(folder)} does not list its dependencies under [project] in pyproject.toml. List them there, "
                "or in a requirements.txt, and give that to --deps."
            )
        if is_hidden:
            self._needs.notes.append(f"Only the requirements file is installed, not what {plain(folder)} itself lists.")
        return _listed(table, f"project.{key}", path)

    def add(self, requirements: Iterable[str], table: Table, path: str) -> None:
        folder = os.path.dirname(path)
        root = workspace_root(folder)
        sources = {
            _normal(name): (source, place)
            for place, each in ((root, _own_table(root) if root != folder else {}), (folder, table))
            for name, source in at(each, "tool.uv.sources", {}).items()
        }
        for text in requirements:
            wanted = requirement(text, path)
            name = _normal(wanted.name)
            source, base = sources.get(name, ({}, folder))
            first = source[0] if isinstance(source, list) else source
            local = (
                unquote(wanted.url.removeprefix("file:"))
                if (wanted.url or "").startswith("file:") and wanted.url
                else None
            )
            local = first.get("path", local and re.sub(r"\A/*\$\{PROJECT_ROOT\}", ".", local))
            if name == _normal(at(table, "project.name", "")):
                self.add_project(folder, wanted.extras)
            elif first.get("workspace"):
                named = (each for each in _members(root) if _normal(at(_own_table(each), "project.name", "")) == name)
                if (member := next(named, None)) is None:
                    raise InputError(f"{plain(path)}: the workspace has no member {name}.")
                self.add_project(member, wanted.extras)
            elif local:
                self.add_path(os.path.normpath(os.path.join(base, local)).replace("//", "/"), wanted.extras)
            else:
                self._wanted[text] = None
                self._sources |= {name: source} if source else {}

    def add_path(self, path: str, extras: Iterable[str]) -> None:
        if os.path.isdir(path):
            self.add_project(path, extras)
        else:
            self._needs.add_wheel(path)

    def finish(self) -> None:
        if self._wanted or self._settings or "requirements.txt" not in self._needs.texts:
            project = {"name": "workbench-environment", "version": "0", "dependencies": list(self._wanted)}
            stub = {"project": project, "tool": {"uv": self._settings | {"sources": self._sources}}}
            self._needs.texts["pyproject.toml"] = self._needs.without_logins(_write_toml(stub))


def add_links(link: str, folder: str, needs: Needs) -> None:
    """A folder of packages that lies with the project travels with it."""
    if "://" in link or os.path.isabs(link):
        needs.links.append(needs.without_logins(link))
        return
    place = os.path.join(folder, link)
    if not os.path.isdir(place):
        raise InputError(f"{plain(place)}: no such folder of packages.")
    names = (name for name in sorted(os.listdir(place)) if name.endswith((".whl", ".tar.gz", ".zip")))
    needs.files |= {f"links/{name}": os.path.join(place, name) for name in names}


def add_local(folder: str, needs: Needs, version: str | None = None) -> None:
    if folder in needs.projects:
        return
    if not os.path.isdir(folder):
        raise InputError(f"{plain(folder)}: no such project folder.")
    table = _own_table(folder)
    project = table.get("project", {})
    groups = {"console_scripts": project.get("scripts"), "gui_scripts": project.get("gui-scripts")}
    entry_points = {group: each for group, each in (groups | project.get("entry-points", {})).items() if each}
    roots = [os.path.normpath(os.path.join(folder, each)) for each in _import_roots(table, folder)]
    version = str(project.get("version") or version or "0")
    needs.projects[folder] = LocalProject(
        folder, list(dict.fromkeys(roots)), project.get("name"), version, entry_points
    )
    setup = read_text(f"{folder}/setup.py") if os.path.isfile(f"{folder}/setup.py") else ""
    backend = at(table, "build-system.build-backend", "")
    if backend.startswith(_COMPILING_BACKENDS) or "ext_modules" in setup or at(table, "tool.setuptools.ext-modules"):
        needs.notes.append(
            f"{plain(folder)} has compiled parts, which --deps does not build. List a wheel of it as a requirement."
        )


def _import_roots(table: Table, folder: str) -> list[str]:
    """Where the common build backends look for its packages."""
    stated = [
        *at(table, "tool.setuptools.packages.find.where", ()),
        at(table, "tool.setuptools.package-dir", {}).get(""),
        *(os.path.dirname(each) or "." for each in at(table, "tool.hatch.build.targets.wheel.packages", ())),
        *(each.get("from", ".") for each in at(table, "tool.poetry.packages", ())),
        *(at(table, f"tool.{key}") for key in ("pdm.build.package-dir", "maturin.python-source")),
        at(table, "tool.uv.build-backend.module-root"),
    ]
    with suppress(configparser.Error, UnicodeError):
        (config := configparser.RawConfigParser()).read(f"{folder}/setup.cfg")
        stated.append(config.get("options.packages.find", "where"))
    has_src = os.path.isdir(f"{folder}/src") and not os.path.exists(f"{folder}/src/__init__.py")
    return [each for each in stated if each is not None] or (["src", "."] if has_src else ["."])


def _write_toml(table: Table) -> str:
    return "".join(f"{line}\n" for line in _pairs(table))


def _pairs(table: Table) -> Iterator[str]:
    return (f"{_value(key)} = {_value(value)}" for key, value in table.items())


def _value(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(_pairs(value)) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_value, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=lambda date: date.isoformat())
