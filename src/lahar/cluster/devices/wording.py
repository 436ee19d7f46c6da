"""Says why nodes lack the devices for a pod, with numbers. Each phrase ends "12 nodes ..."."""

from lahar.cluster.devices.demands import Want
from lahar.cluster.devices.fits import Fit
from lahar.cluster.devices.usage import Load
from lahar.cluster.nodes import Mask


def why_never(fit: Fit, refused: Mask) -> str:
    """Says why these nodes could not serve the pod even if none of their devices were in use."""
    if shortage := _shortage(fit, Load(), refused, ""):
        return f"with too few {shortage}"
    if fit.ties:
        names = " and ".join(dict.fromkeys(tie.attribute for tie in fit.ties))
        return f"with no set of devices that meets its constraint on {names}"
    return "with no set of devices that meets all its requests"


def why_not_now(fit: Fit, load: Load, refused: Mask) -> str:
    if shortage := _shortage(fit, load, refused, " free"):
        return f"short of {shortage}"
    return "whose free devices do not meet all its requests and constraints together"


def _shortage(fit: Fit, load: Load, refused: Mask, state: str) -> str | None:
    """Words the request that most of these nodes cannot meet, even by itself."""
    nodes = fit.distinct(refused.nonzero()[0].tolist(), load)

    def failing(want: Want) -> list[int]:
        return [
            node
            for node in nodes
            if want.applies is None or want.applies[node]
            if all(
                fit.free_for(each, node, load) < (each.devices or each.bits[node].bit_count() or 1)
                for each in want.options
            )
        ]

    want, short = max([(want, failing(want)) for want in fit.wants], key=lambda each: len(each[1]))
    if not short:
        return None
    # Of several alternatives, the first that some node has is the one that the pod is waiting for.
    option = next((each for each in want.options if each.bits[short].any()), want.options[0])
    free, node = max((fit.free_for(option, node, load), node) for node in short)
    needed = option.devices or option.bits[node].bit_count()
    others = ", and no alternative fits" if len(want.options) > 1 else ""
    numbers = f"at most {free:,} of {needed:,}{state} on any one {'node' if short == nodes else 'of those'}"
    rest = "" if short == nodes else ", or failing another of its requests or constraints"
    return f"{option.words.removesuffix(',')} ({numbers if needed else 'none'}{others}){rest}"
