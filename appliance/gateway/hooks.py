"""How a feature takes part in forwarding."""

from collections.abc import Mapping

from appliance.config.model import Config
from appliance.core.varlink import Json


class SessionHooks:
    """The part of a feature that programs the dataplane. It lasts as long as one session with the dataplane.

    Every reconcile calls `prepare`, `apply` and `commit`, in that order. In a change, the config is saved between the
    last two. If the change fails before that, a whole reconcile to the old config follows in place of `commit`.
    """

    @property
    def failure(self) -> str | None:
        """Why the feature's part of the config is not in force. A change that causes a new failure is undone."""
        return None

    @property
    def outage(self) -> str | None:
        """Why the feature cannot forward at all. A gateway in a pair then hands its addresses to its partner."""
        return None

    async def check(self, config: Config) -> None:
        """Called in a dry run. It raises Refused if `prepare` would, and changes nothing."""

    async def prepare(self, config: Config, may_refuse: bool) -> None:
        """Called before any link changes. It may do only what can be undone."""

    async def apply(self, twins: Mapping[str, int]) -> None:
        """Called once the links exist, with the index of each twin. It may do only what can be undone."""

    async def commit(self, config: Config, thorough: bool) -> list[str]:
        """Does what cannot be undone, such as ending flows, and returns any problems for `status`."""
        return []

    def on_tables_configured(self) -> None:
        """The dataplane's tables have been set up for a new config, or for other links."""

    def on_event(self, event: Json) -> None:
        """The dataplane has sent an event that the gateway itself has no use for."""

    def on_announce(self, twin: str) -> None:
        """A twin announces its addresses, since its link has come up or they have changed."""

    def on_link_removed(self, name: str) -> None:
        """The link is about to be taken out of the dataplane."""

    def on_roles_changed(self) -> None:
        """We may have become the master of a group of virtual addresses, or ceased to be."""

    def close(self) -> None:
        """The session has ended."""
