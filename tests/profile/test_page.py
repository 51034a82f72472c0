import pytest
from matplotlib.figure import Figure

import latentwatch
from latentwatch.research.profile.figures import MeanTrajectory
from latentwatch.views.reports.profiles import write_profiles
from tests.support.charts import charts


@pytest.fixture(scope="module")
def profile(tiny_model):
    found = latentwatch.profile_model(tiny_model(), context=40, prefixes=2, samples=4, task_items=2)
    assert len(found.trajectories["patterns_exact"]["wrong"].probability) == 5
    right = MeanTrajectory(answers=7, depth=2.5, probability=[0, 0, 0.5, 1, 1], entropy=[3, 2, 1, 0, 0])
    found.trajectories["patterns_exact"]["right"] = right
    return found


def test_the_page_explains_its_figures_and_draws_right_against_wrong_answers(profile, tmp_path):
    write_profiles([profile], tmp_path / "page")
    page = (tmp_path / "page").read_text()
    assert "How unsure the model is" in page and "continues a sequence" in page and "could not be foreseen" not in page
    assert "7 right, settled from layer 2.5 on average" in charts(page)[-1]
    assert any(text.startswith("2 wrong") for text in charts(page)[-1])


@pytest.mark.parametrize("models", [1, 8])
def test_no_legend_covers_a_chart(profile, models, tmp_path, monkeypatch):
    figures, save = [], Figure.savefig
    monkeypatch.setattr(
        Figure, "savefig", lambda self, *given, **named: figures.append(self) or save(self, *given, **named)
    )
    others = [
        profile.model_copy(update={"model": f"{'long-name-' * 4}{n}", "trajectories": {}}) for n in range(1, models)
    ]
    write_profiles([profile, *others], tmp_path / "page")
    assert len(figures) >= 3
    for figure in figures:
        figure.draw_without_rendering()
        (legend,) = figure.legends
        box = legend.get_window_extent()
        assert not any(axes.get_legend() or box.overlaps(axes.get_tightbbox()) for axes in figure.axes)
        assert figure.bbox.x0 <= box.x0 and box.x1 <= figure.bbox.x1
