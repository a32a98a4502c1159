from xml.etree import ElementTree

import pytest

from xflax.reporting.charts import render_drop_plot

SVG = "{http://www.w3.org/2000/svg}"


@pytest.mark.parametrize("layers", [1, 12, 24])
def test_the_drop_plot_stands_alone_with_a_curve_and_a_level_per_language(layers):
    studies = {
        name: {"accuracy_by_first_dropped_layer": [60.0] * layers + [66.0], "accuracy_without_adapter": level}
        for name, level in (("python", 60.0), ("<c&\"'>", 30.0))
    }
    root = ElementTree.fromstring(render_drop_plot(studies))
    texts = {text.text: text for text in root.iter(f"{SVG}text")}
    assert texts.keys() >= {*studies, "no adapter", "first dropped layer", "cloze accuracy (%)", "0", "none"}
    curves = list(root.iter(f"{SVG}polyline"))
    assert [len(curve.get("points").split()) for curve in curves] == [layers + 1] * 2
    levels = [path for path in root.iter(f"{SVG}path") if path.get("stroke-dasharray") and "H" in path.get("d")]
    assert [level.get("stroke") for level in levels] == [curve.get("stroke") for curve in curves]
    heights = [float(level.get("d").split()[1].partition("H")[0]) for level in levels]
    assert heights == pytest.approx([float(texts[tick].get("y")) - 4 for tick in ("60", "30")])
