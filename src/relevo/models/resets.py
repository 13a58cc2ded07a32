"""How many seconds a provider asks a caller to wait, from wherever it says so."""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta

GOOGLE_DAY = "America/Los_Angeles"  # its daily quotas start again at midnight there


def in_headers(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if name in headers and math.isfinite(seconds := _seconds(headers[name], unit)):
            return max(0, seconds)
    return None


def in_details(details: object) -> float | None:
    """Google's `details`. A spent daily quota comes with a delay of seconds too, after which it is still spent."""
    parts = [part for part in details if isinstance(part, dict)] if isinstance(details, list) else []
    quotas = [quota for part in parts if isinstance(listed := part.get("violations"), list) for quota in listed]
    if any(isinstance(quota, dict) and "PerDay" in str(quota.get("quotaId")) for quota in quotas):
        with suppress(LookupError):  # this machine has no time zones
            return _until_midnight()
    delays = (_seconds(str(part["retryDelay"]).removesuffix("s"), 1) for part in parts if "retryDelay" in part)
    return next((max(0, delay) for delay in delays if math.isfinite(delay)), None)


def _until_midnight() -> float:
    from zoneinfo import ZoneInfo

    tomorrow = datetime.fromtimestamp(now := time.time(), ZoneInfo(GOOGLE_DAY)) + timedelta(days=1)
    return tomorrow.replace(hour=0, minute=0, second=0, microsecond=0).timestamp() - now


def _seconds(value: str, unit: float) -> float:
    from email.utils import mktime_tz, parsedate_tz

    try:
        return mktime_tz(date) - time.time() if (date := parsedate_tz(value)) else float(value) * unit
    except (ValueError, OverflowError):
        return math.nan
