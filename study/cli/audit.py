"""`byzgame audit`: which clients in recorded rounds, or in a server's log, look wrong."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from ...simulate.auditing.result import Audit

FORMAT = 1
BY_CLIENT = (
    "Each array is named like a client, so its rows were read as that client's rounds. If the arrays are "
    "rounds, name them round1, round2 and so on."
)
_PAGE = (
    '<!DOCTYPE html>\n<html lang="en">\n<head><meta charset="utf-8"><title>byzgame audit</title></head>\n'
    "<body>\n{}\n</body>\n</html>\n"
)


def audit(
    updates: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Recorded rounds: .npz, .npy, .safetensors or a folder."),
    ] = None,
    log: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The table that a Flower server wrote.")
    ] = None,
    last: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Only the log's last N rounds.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw a page into this .html file.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show which clients in recorded rounds, or in a server's log, look wrong."""
    from ..io.files import write_atomically

    if out and out.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"--out is the page to draw, so its name must end in .html, and {out} does not")
    if log and not updates:
        result = _of_log(log, last)
    elif updates and not (log or last):
        result = _of_recording(updates)
    else:
        raise ValueError("give either --updates or --log. --last goes with --log.")
    if out:
        write_atomically(out, _PAGE.format(result._repr_html_()).encode(errors="replace"))
    print(_json(result) if as_json else _text(result))


def _of_log(path: Path, last: int | None) -> "Audit":
    from ...simulate.auditing.logged import audit_log
    from ..io.files import blaming
    from ..io.node_log import read_log

    with blaming(path):
        return audit_log(read_log(path), last)


def _of_recording(path: Path) -> "Audit":
    from ...simulate.auditing.recorded import UNNAMED, audit_rounds
    from ..io.update_files import open_recording

    recording = open_recording(path, honest=False)
    notes = [UNNAMED] * (not recording.named) + [BY_CLIENT] * bool(recording.by_client)
    return audit_rounds(recording.named_rounds(), notes)


def _json(result: "Audit") -> str:
    clients = json.loads(result.clients.reset_index().to_json(orient="records"))
    content = {"format": FORMAT, "flagged": result.flagged, "clients": clients, "notes": result.notes}
    return json.dumps(content, indent=2)


def _text(result: "Audit") -> str:
    from ...analysis.results.wording import number, percent
    from ...simulate.auditing.result import printable

    table = result.clients.rename(index=printable)
    shown = table.assign(
        length=table["length"].map(number),
        rejected=table["rejected"].map(percent),
        reasons=table["reasons"].map(", ".join),
    )
    shown = shown.rename(columns={"reasons": "flagged as"}).reset_index()
    figures = shown.to_string(index=False, float_format="{:z.2f}".format, na_rep="–")
    return "\n\n".join([repr(result), figures, result.legend, *result.notes])
