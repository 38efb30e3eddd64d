"""Paper files that ship with byzgame."""

from pathlib import Path

PRESETS = (
    "black-box",
    "black-box-reduced",
    "inclusion",
    "inclusion-reduced",
    "bucketing",
    "bucketing-reduced",
)


def preset_file(name: str) -> Path:
    if name not in PRESETS:
        raise ValueError(f"unknown preset {name!r}. Choose one of {', '.join(PRESETS)}.")
    return Path(__file__).with_name(f"{name}.toml")
