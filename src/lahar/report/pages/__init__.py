"""Reports as HTML. Each page is one file that needs no network, and reads well without its script."""
