import re
import string
import warnings
from pathlib import Path

import pytest
from babel.messages.extract import extract_from_dir
from babel.messages.pofile import read_po
from matplotlib.text import Text
from rich.cells import cell_len

import pymc_mh_teach as mh
from pymc_mh_teach import language

PACKAGE = Path(mh.__file__).parent


@pytest.fixture
def chinese():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "没有找到中文字体|Glyph")
        mh.set_language("zh")
        yield


def test_every_message_is_translated_with_its_fields():
    def get_fields(text):
        return sorted(part[1:3] for part in string.Formatter().parse(text) if part[1])

    with (PACKAGE / "locale" / "zh.po").open("rb") as source:
        translated = {message.id: message.string for message in read_po(source) if message.id}
    assert set(translated) == {found[2] for found in extract_from_dir(str(PACKAGE))}
    for english, text in translated.items():
        assert text and get_fields(text) == get_fields(english), english


def test_plots_verdicts_and_advice_are_in_chinese(chinese):
    model = mh.normal_normal()
    tour = mh.tour(500, sigma=0.01, start=[3, 4], rng=1, model=model)
    report = mh.check(tour)
    assert str(report).startswith("无法判断") and "步长太小" in report.advice
    assert str(mh.check(mh.tour(2000, rng=1, model=model))).startswith("通过")
    animation = mh.animate(tour, frames=2)
    assert "播放" in animation.to_jshtml()
    figures = [mh.plot_tour(tour), mh.plot_iteration(tour), mh.plot_autocorrelation(tour)]
    for figure in (*figures, mh.plot_model(model), report.plot(), animation.scene.figure):
        text = " ".join(artist.get_text() for artist in figure.findobj(Text))
        names = {"alpha", "sigma", "Normal", "ESS", "hat", "min"}
        assert set(re.findall("[A-Za-z]{3,}", text)) <= names


def test_missing_font_warning(monkeypatch, chinese):
    monkeypatch.setattr(language, "CHINESE_FONTS", ())
    with pytest.warns(UserWarning, match="fonts-noto-cjk"):
        mh.set_language("zh")
    with pytest.raises(ValueError, match="'en'"):
        mh.set_language("fr")


def test_chinese_is_wrapped_by_display_width():
    lines = language.wrap_text(
        "建议值 4.67 的可能性是 3 的 153 倍，所以 alpha = 1。" * 3, 20
    ).splitlines()
    assert max(map(cell_len, lines)) <= 20
    assert " ".join(lines).count("alpha") == 3 and not any(line[0] in "，。" for line in lines)
