"""The modes that builtins take, such as `rounding::Zero`, and what each is called in IR.

A marker's type is its family, and its value travels with it, so functions may pass markers on.
"""

import re


def _named(*names: str) -> dict[str, str | bool]:
    return {name: re.sub("(?<=.)(?=[A-Z])", "_", name).lower() for name in names}


_SWITCH: dict[str, str | bool] = {"Enabled": True, "Disabled": False}

MARKERS: dict[str, dict[str, str | bool]] = {
    "rounding": {
        **_named("NearestEven", "Zero", "PositiveInf", "NegativeInf", "Approx", "Full"),
        **{"NearestAway": "nearest_away", "NearestIntToZero": "zero"},
    },
    "ftz": _SWITCH,
    "nan": _SWITCH,
    "tma": _SWITCH,
    "fast_acc": _SWITCH,
    "saturating": _SWITCH,
    "allocation": _named("Local", "Global"),
    "overflow": _named("None", "NoSignedWrap", "NoUnsignedWrap", "NoWrap"),
    "ordering": _named("Weak", "Relaxed", "Acquire", "Release", "AcqRel"),
    "scope": _named("TileBlock", "Device", "System"),
    "predicate": _named(
        "Equal", "NotEqual", "LessThan", "LessThanOrEqual", "GreaterThan", "GreaterThanOrEqual"
    ),
    "cmp_ordering": {"Ordered": False, "Unordered": True},
    "padding": {"None": "zero", **_named("Zero", "NegZero", "Nan", "PosInf", "NegInf")},
    "atomic": {
        **{"AddF": "addf", "MaxF": "maxf", "MinF": "minf"},
        **_named("Add", "And", "Or", "Xor", "Max", "Min", "Umax", "Umin", "Xchg"),
    },
    "reverse": {"Forward": False, "Reverse": True},
    "signedness": {"Signed": False, "Unsigned": True},
    "dim_map": _named("Identity"),
}
OURS = ("atomic::MaxF", "atomic::MinF")
"""Those that cuTile Rust lacks."""
