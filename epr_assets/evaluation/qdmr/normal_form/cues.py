"""This module finds the aggregate, comparator or position that a node's text names.

Every test is for a substring, as in the official scorer: "this" holds "is".
"""

_AGGREGATES = {
    "COUNT": ("number of",),
    "MAX": ("max", "highest", "largest", "most", "longest", "biggest", "more", "last", "longer", "higher", "larger"),
    "MIN": ("min", "lowest", "smallest", "least", "shortest", "less", "first", "shorter", "lower", "fewer", "smaller"),
    "SUM": ("sum", "total"),
    "AVG": ("average", "avg", "mean "),
}
_INEQUALITIES = {
    ">=": ("at least",),
    "=<": ("at most",),
    ">": ("more", "higher", "larger"),
    "<": ("less", "smaller", "lower"),
}
_POSITIONS = {
    "POS_LEFT_OF": (" left ",),
    "POS_RIGHT_OF": (" right ",),
    "POS_BETWEEN": (" between ", " middle of "),
    "POS_BEHIND_OF": (" behind ", " rear of "),
    "POS_IN_FRONT_OF": (" infront ",),
    "POS_TOUCHING": (" touch",),
    "POS_REFLECTING": (" reflect",),
    "POS_COVERS": (" cover", " obscur", " blocking", " blocked", " hidden", " obstruct"),
    "POS_NEAR": (" near", " close ", " closer ", " closest ", " next to ", " adjacent "),
}


def holds(text: str, *cues: str) -> bool:
    return any(cue in text for cue in cues)


def aggregate_in(text: str) -> str | None:
    return _first(text, _AGGREGATES)


def comparator_in(text: str) -> str | None:
    if inequality := _first(text, _INEQUALITIES):
        return inequality
    if holds(text, "same as", "equal", "is", "was", "are"):
        if "not " in text:
            return "!="
        if "any" not in text:
            return "="
    return "CONTAINS" if "contain" in text else None


def position_in(text: str) -> str | None:
    return _first(text.replace(" front ", " infront ") if " in " in text else text, _POSITIONS)


def _first(text: str, table: dict[str, tuple[str, ...]]) -> str | None:
    return next((name for name, cues in table.items() if holds(text, *cues)), None)
