# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Sphinx's settings for the manual. `make docs` builds it."""

project: str = "Ferrule"
copyright: str = "The Ferrule developers"
highlight_language: str = "none"
html_theme_options: dict[str, str] = {"page_width": "1100px"}
