"""Compiles and evaluates the CEL expressions by which classes and claims select devices."""

from lahar import limits
from lahar.objects.cel import SelectorError
from lahar.objects.devices import Device

__all__ = ["Selector", "SelectorError"]


class Selector:
    """One compiled expression."""

    def __init__(self, expression: str) -> None:
        """Raises `SelectorError` if the expression cannot be compiled."""
        from lahar.objects.cel.program import Program  # It is imported late, since few clusters need the library.

        if len(expression.encode(errors="replace")) > limits.SELECTOR_BYTES:
            raise SelectorError(f"it is longer than {limits.SELECTOR_BYTES:,} bytes")
        self._program = Program(expression.encode(errors="replace").decode())
        self.names: frozenset[str] | None = self._program.names
        """The answer depends only on the driver, `allowMultipleAllocations`, and the attributes and capacities that
        have these names, without their domains. None says that it may depend on any.
        """
        self.steps: int = self._program.steps
        """It takes at most this many steps for one device."""

    def matches(self, driver: str, device: Device) -> bool:
        """Raises `SelectorError` if the expression has no answer for the device."""
        return self._program.run(driver, device)
