"""What the client sends for an environment: `recipe.json`, beside the files that uv or conda read.

Those are `pyproject.toml`, `uv.lock`, `requirements.txt`, `constraints.txt` and `environment.yml`, and local packages
in `wheels/` and `links/`. None holds a password, or anything of the project's source.
"""

from __future__ import annotations

from typing import TypedDict


class Indexes(TypedDict):
    """An index is a URL or a folder, and may begin with `NAME=`."""

    default: str
    extra: list[str]
    links: list[str]
    trusted: list[str]
    none: bool
    best_match: bool  # As pip does, take the best version from any index.


class Project(TypedDict):
    """One of the user's own. It is listed as installed, but each task imports it from its own files."""

    name: str
    version: str
    entry_points: dict[str, dict[str, str]]


class Routes(TypedDict):
    """Where the packages are to come from."""

    project_indexes: Indexes
    user_indexes: Indexes
    locked_urls: list[str]  # One for each server that the lock file or pyproject.toml names.
    is_locked: bool  # No other place is asked.


class Recipe(Routes):
    python: str  # What `.python-version` asks for.
    requires_python: str
    projects: list[Project]
