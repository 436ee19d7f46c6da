"""Kubernetes' own placement rules, each with its filter and its score. `predicates` and `nodeorder` offer them."""
