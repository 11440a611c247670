"""Settings for Sphinx. The source directory is the repository, so that every link works in both.

python -m sphinx --conf-dir docs . build/manual
"""

import os
from importlib import metadata
from pathlib import Path

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.util.inspect import signature, stringify_signature

project = "pymc_mh_teach"
release = metadata.version(project)
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_external_toc"]

include_patterns = ["README*.md", "CONTRIBUTING.md", "docs/*.md", "docs/*.rst", "examples/*.ipynb"]
external_toc_path = "docs/contents.yml"
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

default_role = "py:obj"  # so that `tour` in a docstring is a link
add_module_names = False
autodoc_typehints = "none"  # the docstrings give the types in words
autodoc_inherit_docstrings = False
autodoc_preserve_defaults = True
napoleon_use_rtype = False

nb_execution_in_temp = True
nb_execution_raise_on_error = True
nb_execution_timeout = 600
nb_output_stderr = "remove"
os.environ.pop("MPLBACKEND", None)  # or the notebooks would show no figures
os.environ["PYTHONSTARTUP"] = str(Path(__file__).with_name("before_notebooks.py"))

html_theme = "pydata_sphinx_theme"
html_title = project
html_show_copyright = False
html_show_sourcelink = False
html_sidebars = {"docs/index": []}
html_theme_options = {"secondary_sidebar_items": []}  # the code needs the width
html_static_path = ["manual.css"]
html_css_files = ["manual.css"]
html_math_renderer = "mathml"


def write_formula(writer, formula):
    """As MathML, which browsers draw by themselves. Sphinx's default needs the network."""
    display = "block" if isinstance(formula, nodes.math_block) else "inline"
    latex = formula.astext().replace("'", "\\text{\N{PRIME}}")  # or many fonts draw it as a speck
    writer.body.append(convert(latex, display=display))
    raise nodes.SkipNode


def show_arguments(app, kind, name, documented, *_):
    """Sphinx would show those of a step's ``__new__``, which takes anything."""
    if kind != "class":
        return None
    arguments = signature(documented.__init__, bound_method=True)
    return stringify_signature(arguments, show_annotation=False), None


def setup(app):
    app.connect("autodoc-process-signature", show_arguments)
    app.add_html_math_renderer("mathml", (write_formula, None), (write_formula, None))
