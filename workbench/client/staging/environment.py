"""Turns what an environment needs into a recipe, and has the job carry it with the tools that build it."""

import json
import netrc
import os
import re
import shutil
import sys
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

from msgspec.structs import replace
from uv import find_uv_bin

from workbench.client.staging.carried import bundle
from workbench.client.staging.snapshot import Content
from workbench.formats.deps.needs import Needs
from workbench.formats.deps.reading import read_needs
from workbench.model.request import INDEX_LOGINS, JobRequest
from workbench.runner.environments import indexes
from workbench.runner.environments.recipe import Indexes, Project, Recipe, Routes

_LOGIN_VARIABLE = re.compile(r"UV_INDEX_\w+_(USERNAME|PASSWORD)")


class Environment(NamedTuple):
    needs: Needs
    recipe: Recipe
    logins: str
    bundles: dict[str, list[Content]]
    """The recipe's own files, and the tools by name."""

    def routes(self) -> str:
        return json.dumps({name: value for name, value in self.recipe.items() if name in Routes.__annotations__})

    def added_to(self, request: JobRequest) -> JobRequest:
        assert request.deps is not None
        tools = {name: contents[-1].hash for name, contents in self.bundles.items()}
        harmless = {
            name: value for name, value in request.submitter_env.items() if not _holds_a_login(name, value, self.needs)
        }
        secret = tuple(name for name in request.secret if name != INDEX_LOGINS) + (INDEX_LOGINS,) * bool(self.logins)
        deps = replace(request.deps, recipe=tools.pop("recipe"), tools=tools)
        return replace(request, deps=deps, secret=secret, submitter_env=harmless)


def read_environment(source: str) -> Environment:
    needs = read_needs(source)
    recipe = recipe_of(needs)
    texts = {name: text.encode() for name, text in (needs.texts | {"recipe.json": json.dumps(recipe)}).items()}
    tools = {f"{name}-{os.uname().machine}": bundle({name: path}) for name, path in _tools(needs).items()}
    return Environment(needs, recipe, logins_of(needs, recipe), {"recipe": bundle(needs.files, texts), **tools})


def logins_for(source: str) -> dict[str, str]:
    """As a secret. A job's own is erased at its end, so one that runs again needs it anew."""
    needs = read_needs(source)
    return {INDEX_LOGINS: logins_of(needs, recipe_of(needs)) or "{}"}


def _holds_a_login(name: str, value: str, needs: Needs) -> bool:
    return name in needs.variables or any((password or user) in value for user, password in needs.logins.values())


def _tools(needs: Needs) -> dict[str, str]:
    found = {"uv": find_uv_bin()}
    if needs.is_conda and (path := shutil.which("micromamba") or shutil.which(os.environ.get("MAMBA_EXE", ""))):
        found |= {"micromamba": path} if os.path.basename(path) == "micromamba" else {}
    return found if sys.platform == "linux" else {}


def recipe_of(needs: Needs) -> Recipe:
    user = indexes.configured(os.environ)
    user["default"] = needs.without_logins(user["default"])
    user["extra"], user["links"] = (
        [needs.without_logins(url) for url in each] for each in (user["extra"], user["links"])
    )
    own: Indexes = {
        "default": needs.default_index,
        "extra": needs.extra_indexes,
        "links": needs.links,
        "trusted": needs.trusted,
        "none": needs.no_index,
        "best_match": bool(needs.extra_indexes),
    }
    projects: list[Project] = [
        {"name": each.name, "version": each.version, "entry_points": each.entry_points}
        for each in needs.projects.values()
        if each.name
    ]
    return {
        "python": needs.python,
        "requires_python": needs.requires_python,
        "project_indexes": own,
        "user_indexes": user,
        "locked_urls": needs.locked_urls,
        "is_locked": "uv.lock" in needs.texts,
        "projects": projects,
    }


def logins_of(needs: Needs, recipe: Recipe) -> str:
    """Of the user's .netrc, only the entries for the job's indexes leave this machine."""
    urls = [
        url
        for each in (recipe["project_indexes"], recipe["user_indexes"])
        for url in (each["default"], *each["extra"], *each["links"])
    ]
    servers = {urlsplit(re.sub(r"\A[\w.-]+=", "", url)).hostname or "" for url in urls + recipe["locked_urls"]}
    with suppress(OSError, UnicodeError, netrc.NetrcParseError):
        known = netrc.netrc(os.environ.get("NETRC") or os.path.expanduser("~/.netrc")).hosts
        for server in sorted(servers & known.keys()):
            needs.logins.setdefault(server, (known[server][0], known[server][2] or ""))
    needs.variables |= {name: value for name, value in os.environ.items() if _LOGIN_VARIABLE.fullmatch(name)}
    return (
        json.dumps({"servers": needs.logins, "variables": needs.variables}) if needs.logins or needs.variables else ""
    )
