"""Build the manual with: sphinx-build -W docs docs/_build"""

project = "pyomo_spca"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
myst_heading_anchors = 3
autodoc_typehints = "none"
autodoc_member_order = "bysource"
napoleon_use_ivar = True
html_theme_options = {"page_width": "1200px"}
