"""Lahar, a batch scheduler for Kubernetes. The public Python interface is `lahar.plugin`."""
