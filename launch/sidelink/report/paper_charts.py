"""A study's figures at the width of a paper's column: accuracy against time, energy and traffic."""

from collections.abc import Sequence
from functools import partial

from matplotlib.figure import Figure

from sidelink.report import chart, race
from sidelink.report.chart import Chart
from sidelink.study.results import Arm, Study
from sidelink.study.tables import TO_TARGET
from sidelink.study.trial import TO_TARGET as SUMMED

_FIGURES = {
    "paper-time": ("time_to_target_s", chart.MODELLED_TIME),
    "paper-energy": ("energy_to_target_j", "Modelled energy (J)"),
    "paper-traffic": ("bytes_to_target", "Traffic (MB)"),
}
_LEGEND_PT = 7
_LEGEND_ROW_IN = 0.145
_PANEL_IN = 2.25


def charts(study: Study) -> list[Chart]:
    arms, _ = race.shown(study)
    known = [(name, *figure) for name, figure in _FIGURES.items() if any(figure[0] in arm.medians for arm in arms)]
    legend_in = _LEGEND_ROW_IN * race.legend_rows(arms, chart.COLUMN_IN, _LEGEND_PT) + 0.08 if known else 0
    draw = partial(_draw, arms, study.target, legend_in)
    return [Chart(name, "", "", partial(draw, *rest), _PANEL_IN + legend_in, chart.COLUMN_IN) for name, *rest in known]


def _draw(
    arms: Sequence[Arm], target: float | None, legend_in: float, measure: str, title: str, figure: Figure
) -> None:
    (axes,) = chart.panels(figure, left_in=0.56, right_in=0.1, top_in=0.06, bottom_in=0.38 + legend_in)
    race.draw_accuracy(axes, arms, target, SUMMED[measure], TO_TARGET[measure].scale)
    axes.set(xlabel=title, ylabel="Test accuracy")
    race.legend(figure, arms, _LEGEND_PT)
