"""Send one message. It is a process of its own, so that no server and no plugin can hold up the controller."""

import json
import logging
import sys
from urllib.parse import quote


def main() -> None:
    """Without a `body`, it only reads the URL. The last line on standard error says what went wrong."""
    import apprise

    order = json.load(sys.stdin)
    url = order["url"]
    if url.startswith("/"):
        try:
            with open(url, encoding="utf-8-sig", errors="replace") as file:
                url = file.read(2**16).strip()
        except OSError as error:
            sys.exit(f"{url} cannot be read: {error.strerror}")
    if order["mailbox"]:
        url += f"{'&' if '?' in url else '?'}to={quote(order['mailbox'], safe='')}"
    asset = apprise.AppriseAsset(app_id="Workbench", app_desc="Workbench", async_mode=False, http_redirects=False)
    if (service := apprise.Apprise.instantiate(url, asset=asset)) is None:
        sys.exit("Apprise cannot use this URL")
    if order["body"] is None:
        return
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    sender = apprise.Apprise(service, asset=asset)
    sys.exit(0 if sender.notify(order["body"], order["title"], body_format=apprise.NotifyFormat.TEXT) else 1)


if __name__ == "__main__":
    main()
