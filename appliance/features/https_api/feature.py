"""Starts and stops the API's server, which is a separate process without privileges."""

import asyncio
import json
import time
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

from appliance.config.model import Config
from appliance.config.store import IncludedFiles
from appliance.config.syntax.document import decode
from appliance.core.errors import Refused
from appliance.core.files import is_private
from appliance.features.https_api import expiry
from appliance.features.https_api.config import API, UNIT, ApiConfig
from appliance.features.https_api.tls import Credentials, server_context
from appliance.gateway.feature import Feature, Status, Wanted
from appliance.gateway.sessions import Sessions
from appliance.linux import listeners, units
from appliance.runtime.running import RunningConfig
from appliance.runtime.runtime import Runtime


def _load(api: ApiConfig, files: IncludedFiles) -> tuple[Credentials, dict[str, float]]:
    """Returns the credentials and their ends, or refuses if the server could not start with them. This call blocks."""
    if find_spec("aiohttp") is None:
        raise Refused("the API's server is not installed", "install the package python3-aiohttp")
    names = api.certificate, api.private_key, api.client_authority
    credentials = Credentials(*(decode(files.read(name), name) for name in names))
    if not is_private(Path(api.private_key)):
        raise Refused(f"other users can read {api.private_key}", f'run "chmod 600 {api.private_key}"')
    server_context(credentials)
    return credentials, expiry.read_ends(credentials)


class HttpsApi(Feature):
    def __init__(self, runtime: Runtime, running: RunningConfig, sessions: Sessions) -> None:
        super().__init__(runtime, running, sessions)
        self._problem: str | None = None
        self._ends: dict[str, float] = {}
        self._kept: object = None

    async def check(self, config: Config, files: IncludedFiles) -> None:
        if (api := API.of(config)) and (api, files) != self._kept:
            await asyncio.to_thread(_load, api, files)

    async def follow(self, wanted: Wanted) -> None:
        if (API.of(wanted.config), wanted.files) != self._kept:
            await asyncio.to_thread(self._keep_unit, API.of(wanted.config), wanted.files)

    def _keep_unit(self, api: ApiConfig | None, files: IncludedFiles) -> None:
        settings, problem, ends = None, None, dict[str, float]()
        try:
            if api:
                credentials, ends = _load(api, files)
                settings = json.dumps({"address": str(api.address), "port": api.port, "tls": asdict(credentials)})
        except Refused as refusal:
            problem = f"api: {refusal}"
        self._problem, self._ends, self._kept = problem, ends, (api, files)
        units.keep(self.runtime.run_directory / f"{UNIT}.json", settings)

    async def status(self) -> Status:
        config = self.running.config
        own = list(API.listeners(config))
        problems, warnings = ([self._problem], []) if self._problem else listeners.complaints(config, own)
        fields = {"api": f"https://{own[0]}/" if own else None}
        return Status(fields, problems, [*warnings, *expiry.warnings(self._ends, time.time())])


FEATURE = HttpsApi
