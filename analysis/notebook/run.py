"""A run that shows its verdict and its first figure."""

from collections.abc import Iterator

from ..results.caveats import warnings
from ..results.run import Run


class ShownRun(Run):
    @classmethod
    def of(cls, run: Run) -> "ShownRun":
        return cls(**{name: getattr(run, name) for name in run.__dataclass_fields__})

    def _repr_html_(self) -> str:
        return "\n".join(self._pieces())

    def _pieces(self) -> Iterator[str]:
        # Opening a run needs no matplotlib.
        from ..report import findings, study_report
        from . import markup

        if self.record.points[0].swept:
            for outcome in self.outcomes:
                yield markup.paragraph(f"With {outcome.point.name}: {findings.headline(outcome)}")
        else:
            yield markup.heading(findings.headline(self.outcomes[0]))
            yield markup.paragraph(" ".join(findings.finding(self.outcomes[0])))
        yield from map(markup.warning, dict.fromkeys(w for each in self.outcomes for w in warnings(each)))
        if first := study_report.first_figure(self):
            yield markup.picture(*first)
