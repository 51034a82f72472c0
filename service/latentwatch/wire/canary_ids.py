"""Request ids for canaries. Clients choose their own ids, so these are signed, expire, and work once."""

from __future__ import annotations

import hmac
import re
import secrets

EXAMPLE = "example_"  # begins the name of an example of the signatures
LIFETIME = 300  # seconds, wide enough for a full queue and for clocks that differ
_PATTERN = re.compile(r"(lwcanary\.(\w{1,32})\.([0-9]{1,12})\.[0-9a-f]{16})\.([0-9a-f]{32})", re.ASCII)


class CanaryIds:
    def __init__(self, key: bytes | None = None) -> None:
        self.key = key or secrets.token_bytes(32)
        self._redeemed: dict[str, int] = {}  # signature to expiry

    def issue(self, name: str, now: float) -> str:
        body = f"lwcanary.{name}.{int(now) + LIFETIME}.{secrets.token_hex(8)}"
        return f"{body}.{self._sign(body)}"

    def redeem(self, request_id: str, now: float) -> str:
        """The canary's name, or "" for any other request. vLLM adds its own prefix and suffix to the id."""
        match = _PATTERN.search(request_id)
        if not match:
            return ""
        body, name, expiry, signature = match.groups()
        if not hmac.compare_digest(signature, self._sign(body)) or int(expiry) < now or signature in self._redeemed:
            return ""
        while self._redeemed and self._redeemed[oldest := next(iter(self._redeemed))] < now:
            del self._redeemed[oldest]  # in the order of their use, which is nearly that of their expiry
        self._redeemed[signature] = int(expiry)
        return name

    def _sign(self, body: str) -> str:
        return hmac.new(self.key, body.encode(), "sha256").hexdigest()[:32]
