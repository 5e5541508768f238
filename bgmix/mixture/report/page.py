"""The plots as image files, and the HTML page that contains them all."""

from collections.abc import Sequence

from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from bgmix.errors import SettingsError
from bgmix.mixture.report import plots
from bgmix.mixture.report.drawing import get_class_colors
from bgmix.mixture.report.experiments import Experiments
from bgmix.mixture.result import Mixture
from bgmix.reporting.figures import encode_figure, use_figure_style
from bgmix.reporting.pages import render_page
from bgmix.settings.fit import PLOTS

# The keys are public: they are the arguments of `Report.plot` and the file names of `--plots`.
_PLOT_FUNCTIONS = {
    "bic": plots.plot_criterion,
    "classification": plots.plot_classification,
    "uncertainty": plots.plot_uncertainty,
    "likelihood": plots.plot_likelihood,
    "paths": plots.plot_mean_paths,
    "iterations": plots.plot_iteration_counts,
    "density": plots.plot_density,
    "kmeans": plots.plot_kmeans,
}
_STYLE = {
    "svg.fonttype": "none",  # the browser renders the text, in any script
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 11,
}


class Report:
    def __init__(self, fit: Mixture) -> None:
        self._fit = fit
        self._experiments = Experiments(fit)

    def plot(self, name: str, kind: str = "png") -> tuple[bytes, str]:
        """Return one of `PLOTS` as a "png", "svg" or "pdf" file, and its caption."""
        if name not in _PLOT_FUNCTIONS:
            raise SettingsError(f"name must be one of {', '.join(PLOTS)}, not {name!r}")
        with use_figure_style(_STYLE):
            figure = Figure((9, 4.6), dpi=120, layout="constrained")
            sentences = _PLOT_FUNCTIONS[name](figure, self._experiments)
            return encode_figure(figure, kind), " ".join(sentences)

    def html(self, title: str, notes: Sequence[str] = ()) -> bytes:
        """Return one self-contained page."""
        return render_page(
            "bgmix.mixture.report",
            "fit.html",
            title=title,
            notes=notes,
            fit=self._fit,
            figures={name: self.plot(name, "svg") for name in PLOTS},
            get_css_color=lambda class_number: to_hex(tuple(get_class_colors(class_number))),
        )
