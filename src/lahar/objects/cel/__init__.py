"""What `device_selectors` needs beside the CEL library: Kubernetes' functions, and a look inside an expression."""


class SelectorError(ValueError):
    """The expression cannot be compiled, or has no answer for a device."""
