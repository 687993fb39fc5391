"""Hides the password in the text of --camera, and escapes it for a URL."""

from __future__ import annotations

import re
from urllib.parse import quote

from pstn.runtime.errors import PstnError

HOW_TO_ESCAPE = "In a URL's password, write % as %25, @ as %40, / as %2F, ? as %3F, # as %23 and & as %26."

_SECRETS = (
    # Up to the last @, since people type passwords with @, / and spaces unescaped.
    re.compile(r"(?s)://(.*)@"),
    # A URL that was typed without its scheme, or with a mistake in it.
    re.compile(r"(?s)^(?!.*://.*@)([^\s/]*:.*)@"),
    # The value of a parameter such as ?pwd=.
    re.compile(r"""(?i)(?:pass\w*|pwd?|token|secret|key|auth\w*|loginpas)\s*=\s*("[^"]*"|'[^']*'|[^\s&]*)"""),
)
_AUTHORITY = re.compile(r"(?:[^/?#]*@)?(?:[\w.-]+|\[[\w:.%]+\])(?::\d+)?(?=[/?#]|$)")
"""Matches a URL's `user:password@host:port`, of which only the host is required."""
_PARAMETERS = re.compile(r"(?is)(?:\?\w+|user\w*)=.*")
"""Matches a URL's parameters. They may hold an @ of their own, as in ?user=anna@example.org."""
_UNESCAPED_PERCENT = re.compile(r"%(?![0-9A-Fa-f]{2})")


def is_url(address: str) -> bool:
    return re.match(r"\w+://", address) is not None


def without_secrets(address: str) -> str:
    """Replace passwords by `***`. No other form of a camera's address may reach a log or a record."""
    hidden: set[int] = set()
    for secret in _SECRETS:
        for match in secret.finditer(address):
            hidden.update(range(match.start(1), match.end(1)))
    shown = ""
    for position, character in enumerate(address):
        if position not in hidden:
            shown += character
        elif position - 1 not in hidden:
            shown += "***"
    return shown


def escaped_url(url: str) -> str:
    """Escape the password in a URL. Characters that are already escaped stay as they are.

    Raises if the URL can be read in two ways, since a wrong guess would send the password to another host.
    """
    scheme, _, rest = url.partition("://")
    authority = _AUTHORITY.match(rest)
    if authority is None:
        login, at_sign, host_and_path = rest.rpartition("@")
    else:
        path = rest[authority.end() :]
        if ":" in authority.group() and "@" in _PARAMETERS.sub("", path):
            raise PstnError(f"It is unclear where the password in {without_secrets(url)} ends. {HOW_TO_ESCAPE}")
        login, at_sign, host = authority.group().rpartition("@")
        host_and_path = host + path
    if scheme.startswith("http"):
        host_and_path = host_and_path.replace("#", "%23")  # A # would cut a password in the query short.
    login = _UNESCAPED_PERCENT.sub("%25", login)
    login = quote(login, safe=":%", errors="surrogateescape")
    return f"{scheme}://{login}{at_sign}{host_and_path}"
