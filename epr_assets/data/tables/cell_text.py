"""This module turns a spreadsheet's value into the text that its cell shows."""

import re
from datetime import datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal

_PLAIN_FORMAT = re.compile(r"(?P<grouped>#,##)?(?P<digits>0+)(?:\.(?P<decimals>0+))?(?P<percent>%)?")


def cell_text(value: object, number_format: str) -> str:
    """Dates and times come out in ISO 8601, because what a cell shows for them depends on the reader's locale."""
    match value:
        case None:
            return ""
        case bool():
            return str(value).upper()
        case int() | float():
            return _number(value, number_format)
        case datetime() if value.time() == time() and "h" not in number_format.lower():
            return value.date().isoformat()
        case datetime() | time() if not value.second and "s" not in number_format.lower():
            return str(value).rpartition(":")[0]
        case timedelta():
            minutes, seconds = divmod(round(value.total_seconds()), 60)
            return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
        case _:
            # Excel stores a carriage return as this escape, and openpyxl leaves it in.
            return str(value).replace("_x000D_", "\r")


def _number(value: float, number_format: str) -> str:
    # Spreadsheets keep 15 digits; those beyond are the noise of binary fractions.
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")
    plain = _PLAIN_FORMAT.fullmatch(number_format)
    if plain is None:
        return f"{number:f}"
    decimals = len(plain["decimals"] or "")
    steps = Context(rounding=ROUND_HALF_UP).to_integral_value(number.scaleb(decimals + (2 if plain["percent"] else 0)))
    width = len(plain["digits"]) + (decimals + 1 if decimals else 0) + (steps < 0)
    return f"{steps.scaleb(-decimals):z0{width}{',' if plain['grouped'] else ''}.{decimals}f}{plain['percent'] or ''}"
