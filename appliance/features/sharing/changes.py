"""Carries out set-rate."""

import asyncio

from appliance.api.changes import about_strangers, carry_out
from appliance.api.effects import Request
from appliance.api.targets import TargetFinder
from appliance.api.transaction import CommitOptions, Transactions
from appliance.config import edit
from appliance.config.model import Config
from appliance.config.rates import Rate, parse_rate
from appliance.config.scalars import Target, format_match
from appliance.core.errors import abridged
from appliance.core.varlink import Json
from appliance.features.sharing.limiter import rules_with_rates


async def set_rate(
    transactions: Transactions,
    finder: TargetFinder,
    options: CommitOptions,
    target: str,
    rate: str,
    more_targets: list[str] | None = None,
    vrf: str | None = None,
) -> Json:
    wanted = parse_rate(rate)
    request = Request(await finder.find([target, *(more_targets or ())], vrf, may_ask=True), "rate", wanted, vrf)
    async with transactions.begin(options):
        gateway, _ = transactions.sessions.running()
        before = _rates(transactions.running.config, vrf)
        text, config = await asyncio.to_thread(
            lambda: edit.set_rate(*transactions.base(), request.targets, wanted, vrf)
        )
        outcome = await carry_out(transactions, options, text, config, request)
        return outcome | {
            "target": request.title,
            "setting": request.key,
            "requested": edit.as_typed(request.key, wanted),
            "targets": [
                {
                    "target": format_match(each),
                    "name": name,
                    "before": {"rate_bps": before[each].bits if each in before else None},
                    "after": {"rate_bps": wanted and wanted.bits},
                }
                for each, name in request.targets.items()
            ],
            "warnings": about_strangers(gateway, request) + _about_other_rules(config, request),
        }


def _rates(config: Config, vrf: str | None) -> dict[Target, Rate]:
    of_links: dict[Target, Rate] = {link.name: link.rate for link in config.links if link.rate}
    return of_links | {rule.match: rule.rate for rule in rules_with_rates(config) if rule.rate and rule.vrf == vrf}


def _about_other_rules(config: Config, request: Request[Rate | None]) -> list[str]:
    """Warns of the rules with the same match that decide in place of the one that was named."""
    same = [rule for rule in rules_with_rates(config) if rule.match in request.targets and rule.vrf != request.vrf]
    if request.vrf is None:
        titles = [rule.title for rule in same]
        return [f"the rule for {abridged(titles)} keeps its own rate; change that with --vrf"] if titles else []
    titles = [rule.title for rule in same if rule.vrf is None and request.value is None]
    return [f"the rate that {abridged(titles)} has in every VRF still applies"] if titles else []
