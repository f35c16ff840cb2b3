"""The cluster file's `notices` and `member_notices`."""

import re

from workbench.formats.text.located_values import Node, positive
from workbench.formats.text.sanitize import quoted
from workbench.model.notices import FIXED_SERVICES, FOR_OPERATORS, MemberNotices, Route, check_events


def read_notices(node: Node) -> tuple[Route, ...]:
    return tuple(map(_read_route, [node] if isinstance(node.value, dict) else node.one_or_more()))


def _read_route(node: Node) -> Route:
    if not isinstance(node.value, dict):
        return Route(to=_read_url(node), events=FOR_OPERATORS)
    stated = node.read({"to": ("to", _read_url), "events": ("events", _read_events)})
    if "to" not in stated:
        raise node.error('say where they go, as in `to: "slack://TOKEN"`.')
    return Route(to=stated["to"], events=stated.get("events", FOR_OPERATORS))


def _read_events(node: Node) -> tuple[str, ...]:
    if not (events := tuple(each.parse(check_events) for each in node.one_or_more())):
        raise node.error("list at least one event, such as host.*.")
    return events


def _read_url(node: Node) -> str:
    text = node.text().strip()
    if "://" in text:
        return text
    if "/" not in text:
        raise node.error("give an Apprise URL such as mailto://..., or the path of a file that holds one, as ./url.")
    return node.path()


def read_member_notices(node: Node) -> MemberNotices:
    stated = node.read(
        {
            "mail": ("mail", _read_mail),
            "domains": ("domains", lambda each: tuple(map(_read_domain, each.one_or_more()))),
            "schemes": ("schemes", lambda each: tuple(map(_read_scheme, each.one_or_more()))),
            "remind_before": ("remind_before_s", positive(Node.duration)),
        }
    )
    if bool(stated.get("mail")) != bool(stated.get("domains")):
        raise node.error("`mail` names the server and `domains` where mail may go. Give both or neither.")
    return MemberNotices(**stated)


def _read_mail(node: Node) -> str:
    if not (url := _read_url(node)).startswith(("/", "mailto://", "mailtos://")):
        raise node.error("give a mailto:// or mailtos:// URL, or the path of a file that holds one.")
    return url


def _read_domain(node: Node) -> str:
    if not re.fullmatch(r"[a-z0-9-]+(\.[a-z0-9-]+)+", domain := node.text().strip().lower().removeprefix("@")):
        raise node.error(f"{quoted(domain)} is not a domain, such as example.org.")
    return domain


def _read_scheme(node: Node) -> str:
    scheme, _, server = node.text().strip().partition("://")
    scheme, server = scheme.lower(), server.strip("/")
    if not re.fullmatch(r"[a-z0-9]+", scheme) or re.search(r"[?@\s]", server):
        raise node.error("give a scheme such as slack, or the start of a URL with no login and no options.")
    if scheme.startswith("mailto"):
        raise node.error("open mail to members with `mail` and `domains`.")
    if not server and scheme not in FIXED_SERVICES:
        raise node.error(
            f"{scheme}:// could aim the controller at any server. Name the one that is open, as in "
            f"{scheme}://SERVER. These need none: {', '.join(FIXED_SERVICES)}."
        )
    return f"{scheme}://{server}/" if server else f"{scheme}://"
