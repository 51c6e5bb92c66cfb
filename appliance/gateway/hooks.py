"""Defines the hooks through which a feature takes part in forwarding."""

from collections.abc import Mapping

from appliance.config.model import Config
from appliance.core.varlink import Json


class SessionHooks:
    """The part of a feature that programs the dataplane. It lasts as long as one session with the dataplane.

    Every reconcile calls `prepare`, `apply` and `commit`, in that order. During a change, the config is saved between
    `apply` and `commit`. If the change fails before it is saved, `commit` is not called, and a whole reconcile to the
    old config follows.
    """

    @property
    def failure(self) -> str | None:
        """Why the feature's part of the config is not in force. A change that causes a new failure is undone."""
        return None

    @property
    def outage(self) -> str | None:
        """Why the feature cannot forward at all. A gateway in a group then hands its addresses to a partner."""
        return None

    async def check(self, config: Config) -> None:
        """Called in a dry run. It raises Refused if `prepare` would, and changes nothing."""

    async def prepare(self, config: Config, may_refuse: bool) -> None:
        """Called before any link changes. It may do only what can be undone.

        It may raise Refused only if `may_refuse` is set, which is while a change is being tried.
        """

    async def apply(self, twins: Mapping[str, int]) -> None:
        """Called once the links exist, with the index of each twin. It may do only what can be undone."""

    async def commit(self, config: Config, thorough: bool) -> list[str]:
        """Does what cannot be undone, such as ending flows, and returns any problems for `status`."""
        return []

    async def run(self) -> None:
        """Does background work from the end of the first reconcile, until it is cancelled with the session."""

    def find_drift(self) -> list[str]:
        """Returns what Linux has lost of the feature's settings. The next `apply` must restore it."""
        return []

    def on_tables_configured(self) -> None:
        """Called when the dataplane's tables have been set up for a new config, or for a new set of links."""

    def on_event(self, event: Json) -> None:
        """Called with each event of the dataplane that the gateway itself does not handle."""

    def on_announce(self, twin: str) -> None:
        """Called when a twin announces its addresses, because its link has come up or they have changed."""

    def on_link_removed(self, name: str) -> None:
        """Called just before the link is removed from the dataplane."""

    def on_roles_changed(self) -> None:
        """Called when we may have become the master of a group of virtual addresses, or ceased to be."""

    def close(self) -> None:
        """Called when the session has ended."""
