from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
import zarr
from matplotlib import pyplot

import gapkernel as gk
from gapkernel.explain import Explanation, heat_map
from gapkernel.explain.explanation import feature_name, terminal

matplotlib.use("agg")
MARKUP = "<script>&amp; $\\nosuch{$ \x1b[2J\u202e"


@pytest.fixture(autouse=True)
def closing_figures():
    yield
    pyplot.close("all")


def test_the_plain_text_has_bars_under_the_tokens():
    found = Explanation(1.0, [(("a", None, " "), 0.5)], np.array([2.0, -2, 1]), np.zeros(0), ("a", "b", "猫"), (), "")
    assert str(found) == "K(s, t) = 1\n\ns  ab猫\n   █−▄▄\n\nt  \n\n\ncontribution  feature\n         0.5  a·␣"


def test_lines_wrap_at_spaces_and_lose_nothing():
    text = "the quick brown fox jumps over the lazy dog"
    lines = terminal(gk.Subsequence(2).explain(text, "fox", top=0), color=False, width=21).splitlines()[2:8:2]
    assert [line[3:] for line in lines] == ["the quick brown ", "fox jumps over ", "the lazy dog"]


@pytest.mark.parametrize("kernel", [gk.Subsequence(2), gk.Subsequence(2, tokenizer="words"), gk.Subsets()])
def test_users_text_stays_text(kernel):
    found = kernel.explain(MARKUP, MARKUP, top=20)
    page = ElementTree.fromstring(found._repr_html_())
    assert {element.tag for element in page.iter()} <= {"div", "p", "b", "span", "table", "tr", "th", "td", "code"}
    assert "<script>&amp;" in "".join(page.itertext())
    assert r"\x1b[2J\u202e" in str(found) and "\x1b[2J" not in terminal(found, color=True)
    found.plot().canvas.draw()  # it would raise if the dollar signs began a formula


def test_html_shades_each_token_by_its_weight():
    page = ElementTree.fromstring(gk.Subsequence(2).explain("cat", "cart")._repr_html_())
    shades = {span.text: span.get("style") for span in page.findall("p")[2]}
    assert (shades["a"], shades["r"]) == ("background:rgb(245, 130, 32)", "background:rgb(255, 255, 255)")


def test_the_plot_shows_the_tokens_and_a_bar_for_each_feature():
    found = gk.Subsequence(2).explain("cat", "cart" * 700)
    left, right, bars = found.plot().axes
    assert [text.get_text() for text in left.texts] == list("cat")
    assert (right.lines[0].get_ydata() == found.right).all()
    assert [bar.get_width() for bar in bars.patches] == [value for _, value in found.features]


def test_a_heat_map_orders_by_label():
    K = np.arange(16.0).reshape(4, 4)
    ax = heat_map(K, ["b", "$\\x$", "b", "$\\x$"])
    ax.figure.canvas.draw()
    assert (ax.images[0].get_array() == K[np.ix_([1, 3, 0, 2], [1, 3, 0, 2])]).all()
    assert [(tick.get_text(), tick.get_position()[1]) for tick in ax.get_yticklabels()] == [("$\\x$", 0.5), ("b", 2.5)]
    assert (heat_map(K[:1], vmax=9).images[0].get_array() == K[:1]).all()
    with pytest.raises(ValueError, match="3 labels need a square matrix"):
        heat_map(K, "abc")


def test_a_large_heat_map_shows_the_means_of_blocks(seams):
    seams.set(MOST_PIXELS=2)
    ax = heat_map(zarr.array(np.arange(16.0).reshape(4, 4)), np.array([1, 0, 1, 0]))
    assert ax.images[0].get_array().tolist() == [[10, 9], [6, 5]]


def test_features_of_sums_and_of_positions_read_as_text():
    names = [("k1", ("k2", ("a", "b"))), (0, ("G", "A")), (("a", " "), 2), ("k2", ())]
    assert [feature_name(name, "") for name in names] == ["k1: k2: ab", "GA at 0", "a␣ #2", "k2: (constant)"]
    assert "GA at 0" in str(gk.WeightedDegree(2).explain("GAT", "GAC"))
