"""Puts the parts of applianced together."""

from pathlib import Path

from appliance.api.health import Health
from appliance.api.targets import TargetFinder
from appliance.api.transaction import Transactions
from appliance.daemon.control import Control
from appliance.gateway.descriptions import Descriptions
from appliance.gateway.feature_set import FeatureSet
from appliance.gateway.sessions import Sessions
from appliance.gateway.sizer import Sizer
from appliance.gateway.supervisor import Supervisor
from appliance.runtime.running import RunningConfig
from appliance.runtime.runtime import Runtime


class Service:
    def __init__(self, runtime: Runtime, config_file: Path) -> None:
        self.running = running = RunningConfig(config_file, runtime)
        self.sessions = sessions = Sessions()
        self.features = features = FeatureSet(runtime, running, sessions)
        self.sizer = sizer = Sizer(runtime)
        descriptions = Descriptions(runtime.inquiries)
        self.supervisor = Supervisor(runtime, running, sessions, features, sizer, descriptions)
        self.transactions = Transactions(running, sessions, features, sizer)
        self.health = Health(running, sessions, features, sizer)
        finder = TargetFinder(running, sessions, features, descriptions)
        parts = runtime, running, sessions, features, sizer, descriptions, finder, self.transactions, self.health
        self.control = Control(
            runtime, running, parts, [method for feature in features for method in feature.methods()]
        )
