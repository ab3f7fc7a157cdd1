"""Why a coordinator cannot be reached, from the text of gRPC's error."""

import os

from robfed_common.wire.proxy import proxy_variable
from robfed_common.wire.settings import NetworkSettings

_LOOK_UP_FAILURES = ("errors resolving", "DNS resolution failed", "address lookup failed")


def certificate_fault(details: str, where: str) -> str | None:
    """Says what is wrong with the coordinator's certificate, or returns None if nothing is.

    Dialling again will not mend such a fault.
    """
    if "certificate has expired" in details:
        return (
            f"The certificate at {where} has expired, by this machine's clock. "
            "Check the clock; if it is right, provision again."
        )
    if "certificate is not yet valid" in details:
        return (
            f"The certificate at {where} is not valid yet, by this machine's clock. "
            "Check the clocks of this machine and of the one that provisioned."
        )
    if "CERTIFICATE_VERIFY_FAILED" in details or "Hostname Verification" in details:
        return (
            f"The certificate at {where} is not for that name, or is from another federation. "
            "Dial a name that was given to `robfed provision --host`, with a kit that it made."
        )
    return None


def likely_cause(details: str, where: str, network: NetworkSettings) -> str:
    """Says why the coordinator probably cannot be reached, and what to check.

    A proxy's address is never shown, since it may hold a password.
    """
    proxy = proxy_variable()
    is_proxied = network.use_proxy and proxy
    if any(sign in details for sign in _LOOK_UP_FAILURES):
        name = f"in {proxy}" if is_proxied else where.rpartition(":")[0]
        cause = (
            f"The name {name} could not be looked up. Check its spelling, and this machine's DNS."
        )
    else:
        cause = (
            "Check that it is running and reachable, that this kit comes from the same `robfed "
            "provision` as the coordinator's, that both clocks are right, and that --insecure is "
            "given on both ends or on neither."
        )
    if is_proxied:
        refusal = details.partition("HTTP proxy returned response code ")[2][:3]
        if refusal.isdigit():
            return f"The proxy in {proxy} answered {refusal}. Ask its operator to allow {where}."
        exemptions = next(filter(os.environ.get, ("no_grpc_proxy", "no_proxy")), None)
        unless = f", or directly if {exemptions} lists its host" if exemptions else ""
        return f"{cause} It is dialled through the proxy in {proxy}{unless}."
    if proxy:
        return (
            f"{cause} This machine has a proxy, in {proxy}. If the way out leads through it, set "
            "use_proxy = true under [network] in the kit."
        )
    if network.use_proxy:
        return f"{cause} It is dialled directly, since https_proxy names no proxy."
    return cause
