"""The text of --camera: hiding its password, and escaping it for a URL."""

from __future__ import annotations

import re
from itertools import groupby
from urllib.parse import quote

from pstn.runtime.errors import PstnError

HOW_TO_ESCAPE = "In a URL's password, write % as %25, @ as %40, / as %2F, ? as %3F, # as %23 and & as %26."

_SECRETS = (
    # Up to the last @, since people type passwords with @, / and spaces unescaped.
    re.compile(r"(?s)://(.*)@"),
    # A URL that was typed without its scheme, or with a mistake in it.
    re.compile(r"(?s)^(?!.*://.*@)([^\s/]*:.*)@"),
    re.compile(r"""(?i)(?:pass\w*|pwd?|token|secret|key|auth\w*|loginpas)\s*=\s*("[^"]*"|'[^']*'|[^\s&]*)"""),
)
_AUTHORITY = re.compile(r"(?:[^/?#]*@)?(?:[\w.-]+|\[[\w:.%]+\])(?::\d+)?(?=[/?#]|$)")
# These may hold an @ of their own, as in ?user=anna@example.org.
_PARAMETERS = re.compile(r"(?is)(?:\?\w+|user\w*)=.*")


def is_url(address: str) -> bool:
    return re.match(r"\w+://", address) is not None


def without_secrets(address: str) -> str:
    """Replace passwords by `***`. No other form of a camera's address may reach a log or a record."""
    hidden: set[int] = set()
    for secret in _SECRETS:
        for match in secret.finditer(address):
            hidden.update(range(*match.span(1)))
    runs = groupby(enumerate(address), lambda entry: entry[0] in hidden)
    return "".join("***" if secret else "".join(letter for _, letter in run) for secret, run in runs)


def escaped_url(url: str) -> str:
    """Escape a password that was typed as it is. What is already escaped stays so.

    Raises if the URL can be read in two ways, since a wrong guess would send the password to another host.
    """
    scheme, _, rest = url.partition("://")
    authority = _AUTHORITY.match(rest)
    if authority is None:
        login, at, place = rest.rpartition("@")
    else:
        login, at, host = authority[0].rpartition("@")
        path = rest[authority.end() :]
        if ":" in authority[0] and "@" in _PARAMETERS.sub("", path):
            raise PstnError(f"It is unclear where the password in {without_secrets(url)} ends. {HOW_TO_ESCAPE}")
        place = host + path
    if scheme.startswith("http"):
        place = place.replace("#", "%23")  # It would cut a password in the query short.
    login = quote(re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", login), safe=":%", errors="surrogateescape")
    return f"{scheme}://{login}{at}{place}"
