"""The language of plots, verdicts and advice. The translations are in ``locale/``."""

import re
import warnings
from importlib.resources import files

from rich.cells import cell_len

# Matplotlib's own font has no Chinese. It takes missing glyphs from whichever of these exists.
CHINESE_FONTS = (
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "Noto Sans SC", "Source Han Sans SC"),
    *("Microsoft YaHei", "SimHei", "PingFang SC", "Hiragino Sans GB", "Arial Unicode MS"),
    *("WenQuanYi Zen Hei", "WenQuanYi Micro Hei"),
)

_translations: dict[str, str] = {}


def set_language(language: str) -> None:
    """Choose the language of plots, captions, verdicts and advice, from now on.

    Names in code stay English: arguments, columns, ``report.fault``, and error messages.

    Parameters
    ----------
    language : {"en", "zh"}
        English, or simplified Chinese. Chinese plots need a Chinese font.

    Examples
    --------
    >>> import pymc_mh_teach as mh
    >>> mh.set_language("zh")
    >>> mh.plot_iteration(mh.tour(1, rule="never")).get_suptitle()
    '第 1 次迭代：拒绝'
    >>> mh.set_language("en")
    """
    from babel.messages.pofile import read_po

    if language not in ("en", "zh"):
        raise ValueError(f"language must be 'en' (English) or 'zh' (中文). Got {language!r}.")
    _translations.clear()
    if language == "en":
        return
    with (files(__package__) / "locale" / f"{language}.po").open("rb") as source:
        _translations.update((str(entry.id), str(entry.string)) for entry in read_po(source))
    if not find_chinese_fonts():
        advice = _(
            "No Chinese font was found, so plots will show boxes. Download Noto Sans CJK SC, or "
            "run: apt-get install fonts-noto-cjk. Then give its file to "
            "matplotlib.font_manager.fontManager.addfont(path)."
        )
        warnings.warn(advice, stacklevel=2)


def _(message: str) -> str:
    return _translations.get(message, message)


def get_language() -> str:
    return "zh" if _translations else "en"


def find_chinese_fonts() -> list[str]:
    from matplotlib.font_manager import fontManager

    installed = set(fontManager.get_font_names())
    return [name for name in CHINESE_FONTS if name in installed]


def wrap_text(text: str, width: int) -> str:
    """Like ``textwrap.fill``, but it knows that Chinese is twice as wide and has no spaces."""
    lines = [""]
    for token in re.findall(r"(?:[!-~]+|.)[，。：；、）]* *", text):
        if cell_len(lines[-1] + token.rstrip()) > width:
            lines.append("")
        lines[-1] += token
    return "\n".join(line.rstrip() for line in lines if line)
