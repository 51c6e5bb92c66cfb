"""Runs the alerts that the gateway ships under promtool."""

import json
import subprocess
import tempfile
from pathlib import Path

MONITORING = Path(__file__).parents[2] / "configs/monitoring"


def promtool(*arguments, **options):
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True, timeout=60, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def assert_firing(series, grouping, firing, after="30m"):
    """Asserts that just these alerts fire. Each is given by the labels that `grouping` names."""
    check = {
        "expr": f'group by ({grouping}) (ALERTS{{alertstate="firing"}})',
        "eval_time": after,
        "exp_samples": [{"labels": f"{{{labels}}}", "value": 1} for labels in firing],
    }
    inputs = [{"series": name, "values": values} for name, values in series.items()]
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": [check]}
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump({"rule_files": [str(MONITORING / "alerts.yml")], "tests": [test]}, file)
        file.flush()
        promtool("test", "rules", file.name)


def assert_alerts(page, health, *alerts):
    """Asserts the health in a page of metrics, and which alerts fire if the page stays the same for three minutes."""
    samples = dict(line.rsplit(" ", 1) for line in page.splitlines() if line.startswith("appliance_"))
    assert health is None or samples[f'appliance_health{{state="{health}"}}'] == "1.0", page
    series = {name: f"{float(value):f}x5" for name, value in samples.items()}
    assert_firing(series, "alertname", [f'alertname="Gateway{name}"' for name in alerts], after="3m")
