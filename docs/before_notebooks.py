"""Runs before each notebook of the manual."""

import sys
import warnings

# A page has no Python behind it to answer a slider. Without this package, the lesson draws a still.
sys.modules["ipywidgets"] = None
warnings.filterwarnings("ignore", 'install "ipywidgets"')
