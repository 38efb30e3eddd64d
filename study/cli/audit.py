"""`byzgame audit`: which clients in recorded rounds look wrong."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1
COLUMNS = (
    "Length is a multiple of the round's median. Direction is the cosine with the other clients. Persistence "
    "is near 1 if a client differs from the others in the same way each round, as an honest client with "
    "unusual data also does. Rejected is how often robust rules gave it under half of an equal weight."
)
LIMITS = (
    "A flag is no proof of an attack. In simulated federations of honest clients with uneven data, up to "
    "2% of the clients were flagged. A careful attacker looks like an honest client and is not flagged."
)
UNNAMED = "The recording names no clients, so each row number is taken to be the same client in every round."
BY_CLIENT = (
    "Each array is named like a client, so its rows were read as that client's rounds. If the arrays are "
    "rounds, name them round1, round2 and so on."
)
WEIGHTS = (
    "The clients' rows nearly coincide, as weights do and updates seldom do. So each was judged by how it "
    "differs from the round before."
)


def audit(
    updates: Annotated[
        Path, typer.Option(metavar="FILE", help="Recorded rounds: .npz, .npy, .safetensors or a folder.")
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show which clients in recorded rounds look wrong."""
    from ...simulate.audit import audit as audited
    from ..io.update_files import open_recording

    recording = open_recording(updates, honest=False)
    table = audited(recording.named_rounds())
    applies = {UNNAMED: not recording.named, BY_CLIENT: recording.by_client, WEIGHTS: table.attrs["weights"]}
    notes = [*filter(applies.get, applies), LIMITS]
    print(_json(table, notes) if as_json else _text(table, notes))


def _json(table: "pd.DataFrame", notes: list[str]) -> str:
    clients = json.loads(table.reset_index().to_json(orient="records"))
    flagged = [each["client"] for each in clients if each["reasons"]]
    return json.dumps({"format": FORMAT, "flagged": flagged, "clients": clients, "notes": notes}, indent=2)


def _text(table: "pd.DataFrame", notes: list[str]) -> str:
    from ...analysis.results.wording import count, number, percent

    # A name comes from a file, and must not be able to steer the terminal.
    table = table.rename(index=lambda name: name if str(name).isprintable() else repr(name))
    flagged = table.loc[table["reasons"].map(bool)]
    lines = [f"{len(flagged):,} of {count(len(table), 'client')} flagged."]
    lines += [f"  Client {name}: {', '.join(reasons)}" for name, reasons in flagged["reasons"].items()]
    shown = table.assign(
        length=table["length"].map(number),
        rejected=table["rejected"].map(percent),
        reasons=table["reasons"].map(", ".join),
    )
    shown = shown.rename(columns={"reasons": "flagged as"}).reset_index()
    return "\n\n".join(
        [
            "\n".join(lines),
            shown.to_string(index=False, float_format="{:z.2f}".format, na_rep="–"),
            COLUMNS,
            *notes,
        ]
    )
