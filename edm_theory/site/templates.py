"""The HTML templates of the contact sheet and of the statement."""

import jinja2

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("edm_theory"), autoescape=True, trim_blocks=True
)
