"""Where packages come from. The client reads its user's settings with this too."""

from __future__ import annotations

import configparser
import os
import re
from contextlib import suppress
from typing import Mapping

from .recipe import Indexes


def configured(env: Mapping[str, str]) -> Indexes:
    """What uv is set to use here, or failing that pip, whose settings uv does not read."""
    pip, uv = _pip_settings(env), _uv_settings(env)
    return {
        "default": uv["default"] or pip.get("index-url", ""),
        "extra": uv["extra"] or pip.get("extra-index-url", "").split(),
        "links": uv["links"] or [os.path.expanduser(each) for each in pip.get("find-links", "").split()],
        "trusted": uv["trusted"] or pip.get("trusted-host", "").split(),
        "none": uv["none"] or pip.get("no-index", "").lower() in ("1", "true", "yes", "on"),
        "best_match": not uv["extra"] and bool(pip.get("extra-index-url")),
    }


def certificates(env: Mapping[str, str]) -> dict[str, str]:
    """The variables that make uv trust and show what pip does."""
    pip = _pip_settings(env)
    pairs = ("SSL_CERT_FILE", pip.get("cert", "")), ("SSL_CLIENT_CERT", pip.get("client-cert", ""))
    found = {name: path for name, path in pairs if os.path.isfile(path)}
    return {**found, **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY") if pip.get("proxy") else (), pip.get("proxy", ""))}


def combined(project: Indexes, host: Indexes, user: Indexes) -> Indexes:
    """The project knows best where its packages are, and then the host, which may have a mirror of its own."""
    layers = project, host, user
    return {
        "default": next((each["default"] for each in layers if each["default"]), ""),
        "extra": list(dict.fromkeys(url for each in layers for url in each["extra"])),
        "links": list(dict.fromkeys(url for each in layers for url in each["links"])),
        "trusted": list(dict.fromkeys(name for each in layers for name in each["trusted"])),
        "none": project["none"] or host["none"] or (user["none"] and not host["default"]),
        "best_match": any(each["best_match"] for each in layers),
    }


def local_path(url: str) -> str | None:
    """The folder that an index is, if it is one."""
    from urllib.parse import unquote

    place = re.sub(r"\A[\w.-]+=", "", url)
    if place.startswith("file:"):
        return unquote(re.sub(r"\Afile:(//[^/]*)?", "", place))
    return None if "://" in place else place


def _config_home(env: Mapping[str, str]) -> str:
    return env.get("XDG_CONFIG_HOME") or f"{env.get('HOME', '')}/.config"


def _system_folders(env: Mapping[str, str]) -> list[str]:
    return (env.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")


def _pip_settings(env: Mapping[str, str]) -> dict[str, str]:
    own, home = env.get("PIP_CONFIG_FILE", ""), env.get("HOME", "")
    paths = [*(f"{each}/pip/pip.conf" for each in _system_folders(env)), "/etc/pip.conf"]
    paths += [own] if os.path.isfile(own) else [f"{home}/.pip/pip.conf", f"{_config_home(env)}/pip/pip.conf"]
    parser = configparser.RawConfigParser(strict=False)
    for path in () if own == os.devnull else paths:
        with suppress(OSError, configparser.Error), open(path, encoding="utf-8-sig", errors="replace") as file:
            parser.read_file(file)
    pairs = [pair for name in ("global", "install") if parser.has_section(name) for pair in parser.items(name)]
    pairs += [(name[4:], value) for name, value in env.items() if name.startswith("PIP_") and value]
    return {name.lower().replace("_", "-"): value.strip() for name, value in pairs}


def _uv_settings(env: Mapping[str, str]) -> Indexes:
    """Python 3.8 reads no TOML, so the few keys that matter are picked out of uv's file."""
    paths = [f"{_config_home(env)}/uv/uv.toml", *(f"{each}/uv/uv.toml" for each in _system_folders(env))]
    paths = [env["UV_CONFIG_FILE"]] if env.get("UV_CONFIG_FILE") else [*paths, "/etc/uv/uv.toml"]
    text = ""
    for path in () if env.get("UV_NO_CONFIG") else paths:
        with suppress(OSError), open(path, encoding="utf-8-sig", errors="replace") as file:
            text += re.sub(r"(?m)(^|\s)#.*", "", file.read()) + "\n"

    def values(key: str, within: str = text) -> list[str]:
        found = re.search(rf"(?<![\w-]){key}\s*=\s*(\[[^\]]*\]|\"[^\"]*\"|'[^']*')", within)
        return re.findall(r"[\"']([^\"']+)[\"']", found[1]) if found else []

    defaults = [env.get("UV_DEFAULT_INDEX", ""), env.get("UV_INDEX_URL", "")]
    extra = f"{env.get('UV_INDEX', '')} {env.get('UV_EXTRA_INDEX_URL', '')}".split()
    for table in re.findall(r"(?s)(?:\[\[index\]\]|\{)(.*?)(?=\n[ \t]*\[|\}|\Z)", text):
        if values("url", table) and not re.search(r"\bexplicit\s*=\s*true", table):
            named = "=".join(values("name", table) + values("url", table))
            (defaults if re.search(r"\bdefault\s*=\s*true", table) else extra).append(named)
    return {
        "default": next(filter(None, defaults + values("index-url")), ""),
        "extra": extra + values("extra-index-url"),
        "links": [*filter(None, env.get("UV_FIND_LINKS", "").split(",")), *values("find-links")],
        "trusted": env.get("UV_INSECURE_HOST", "").split() + values("allow-insecure-host"),
        "none": bool(re.search(r"(?<![\w-])no-index\s*=\s*true", text)),
        "best_match": False,
    }
