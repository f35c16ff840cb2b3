"""Turns what an environment needs into a recipe, and has the job carry it with the tools that build it."""

import json
import netrc
import os
import re
import sys
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

from msgspec.structs import replace

from workbench.client.staging.carried import bundle
from workbench.client.staging.snapshot import Content
from workbench.formats.deps.needs import Needs
from workbench.formats.deps.reading import read_needs
from workbench.model.request import INDEX_LOGINS, JobRequest
from workbench.runner.environments import indexes
from workbench.runner.environments.recipe import Indexes, Project, Recipe

_LOGIN_VARIABLE = re.compile(r"UV_INDEX_\w+_(USERNAME|PASSWORD)")


class Environment(NamedTuple):
    needs: Needs
    recipe: Recipe
    logins: str
    bundles: dict[str, list[Content]]
    """The recipe's own files, and the tools by name."""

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
    tools = {f"{name}-{os.uname().machine}": bundle({name: path}) for name, path in _tools().items()}
    return Environment(needs, recipe, logins_of(needs, recipe), {"recipe": bundle(needs.files, texts), **tools})


def logins_for(source: str) -> dict[str, str]:
    """As a secret. A job's own is erased at its end, so one that runs again needs it anew."""
    needs = read_needs(source)
    return {INDEX_LOGINS: logins_of(needs, recipe_of(needs)) or "{}"}


def _holds_a_login(name: str, value: str, needs: Needs) -> bool:
    return name in needs.variables or any((password or user) in value for user, password in needs.logins.values())


def _tools() -> dict[str, str]:
    from uv import find_uv_bin

    with suppress(FileNotFoundError):
        return {"uv": find_uv_bin()} if sys.platform == "linux" else {}
    return {}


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
