"""Reports as HTML pages.

People save and share these pages, so each is one file that needs no network and reads well without its script. The
modules here work out the numbers, and the Jinja templates in `templates/` lay them out and escape all text. The
scripts there are joined into one: `filters.js`, `listings.js`, `nodes.js`, and last `page.js`, which starts the others.
"""
