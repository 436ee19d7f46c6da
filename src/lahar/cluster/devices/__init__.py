"""Devices that pods are given by name: those of resource claims, and shares of vGPU cards.

Nothing but the scheduler keeps two pods from one device, as the API server accepts any allocation. So every device is
counted from the moment that it is decided on, and until the claim's own status says that it is free.
"""
