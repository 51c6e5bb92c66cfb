"""Judges what a host has answered to the probes of one of its TCP or UDP ports."""

from dataclasses import dataclass
from enum import StrEnum

from appliance.core.addresses import IPAddress
from appliance.core.findings import About, Cause, Finding
from appliance.core.varlink import Json
from appliance.diagnosis.loss import milliseconds
from appliance.linux.port_probes import Answer, Reply


class State(StrEnum):
    OPEN = "open"
    REFUSED = "refused"
    FILTERED = "filtered"
    OPEN_OR_FILTERED = "open_or_filtered"  # Many UDP services answer only what they understand.
    UNREACHABLE = "unreachable"


_ANSWERED = State.OPEN, State.REFUSED


@dataclass(frozen=True, slots=True)
class Trial:
    source: IPAddress  # the gateway's address that the probes came from
    answer: Answer | None


@dataclass(frozen=True, slots=True)
class ServiceFacts:
    address: IPAddress
    protocol: str
    port: int
    trial: Trial
    # If `trial` is from the subnet of the other host, this is one from the gateway's address on this host's own link.
    control: Trial | None = None
    may_be_down: bool = False  # Nothing else shows that packets reach the host.

    @property
    def is_answered_by_host(self) -> bool:
        return any(each and each.answer and each.answer.sender == self.address for each in (self.trial, self.control))

    @property
    def state(self) -> State:
        state, control = self.state_of(self.trial), self.control and self.state_of(self.control)
        # Only a firewall tells one sender from another.
        if (state, control) in {(State.REFUSED, State.OPEN), *((State.OPEN_OR_FILTERED, each) for each in _ANSWERED)}:
            return State.FILTERED
        is_silent = self.trial.answer is None and not self.is_answered_by_host
        return State.UNREACHABLE if is_silent and self.may_be_down else state

    def state_of(self, trial: Trial) -> State:
        if trial.answer is None:
            return State.FILTERED if self.protocol == "tcp" else State.OPEN_OR_FILTERED
        match trial.answer.reply:
            case Reply.ACCEPTED:
                return State.OPEN
            case Reply.RESET:
                return State.REFUSED
            # A closed TCP port answers with a reset, so there this error comes from a firewall's "reject".
            case Reply.NO_SUCH_PORT if self.protocol == "udp" and trial.answer.sender == self.address:
                return State.REFUSED
            case Reply.UNREACHABLE:
                return State.UNREACHABLE
        return State.FILTERED


def describe_service(service: ServiceFacts) -> Json:
    answer = service.trial.answer
    return {
        "address": service.address,
        "protocol": service.protocol,
        "port": service.port,
        "state": service.state,
        "tried_from": service.trial.source,
        "answered_by": answer and answer.sender,
        "rtt_ms": answer and milliseconds(answer.seconds),
    }


def check_service(service: ServiceFacts, client: IPAddress) -> Finding:
    """Returns the finding on the port, which `client` wants to reach."""
    about, name = About(str(service.address)), f"{service.protocol}/{service.port}"
    source, answer = service.trial.source, service.trial.answer
    match service.state:
        case State.OPEN if answer:
            return about.ok("port", f"{name} is open: it answers {source} in {milliseconds(answer.seconds):g} ms")
        case State.REFUSED:
            listing = f"ss -ln{service.protocol[0]}p sport = {service.port}"
            text = f"{name} is refused: the host answers, but nothing listens there, or its firewall pretends so"
            return about.problem("port", Cause.PORT_REFUSED, text, f'start the service on it, and see "{listing}"')
        case State.OPEN_OR_FILTERED:
            return about.skipped("port", f"{name} is open or filtered: there is no answer, which is common over UDP")
        case State.UNREACHABLE:
            why = f"{answer.sender} says that it cannot reach the host" if answer else "the host may be down"
            if service.may_be_down:
                return about.skipped("port", f"{name} is unreachable: {why}")
            cure = f"see the routes and the firewall of {answer.sender if answer else service.address}"
            return about.problem("port", Cause.PORT_FILTERED, f"{name} is unreachable: {why}", cure)
    return _check_filtered(about, name, service, client)


def _check_filtered(about: About, name: str, service: ServiceFacts, client: IPAddress) -> Finding:
    source, answer, control = service.trial.source, service.trial.answer, service.control
    if answer is None:
        how, where = f"probes from {source} get no answer", "its firewall, and in any on the way"
    else:
        where = "its firewall" if answer.sender == service.address else f"the firewall of {answer.sender}"
        kinds = {Reply.PROHIBITED: 'ICMP "prohibited"', Reply.NO_SUCH_PORT: 'ICMP "port unreachable"'}
        how = f"{where} rejects probes from {source} with {kinds.get(answer.reply, 'a reset')}"
    cure = f"allow {name} from {client} in {where}"
    if control and (state := service.state_of(control)) in _ANSWERED:
        how += f", while from {control.source} it is {state}"
        cure += f", and check that it has a route to {client}" * (answer is None)
    cure += f'; if that admits only certain hosts, follow the real ones with "applianctl trace port {service.port}"'
    return about.problem("port", Cause.PORT_FILTERED, f"{name} is filtered: {how}", cure)
