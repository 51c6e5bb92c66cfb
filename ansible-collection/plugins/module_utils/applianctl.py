"""Runs applianctl on the gateway for the modules, as the user who has logged in."""

import json
from typing import Any

from ansible.module_utils.basic import AnsibleModule

CHANGE = {"confirm_within": {"type": "str"}}
TARGETS = {"targets": {"type": "list", "elements": "str", "required": True}, "vrf": {"type": "str"}}


def ask(module: AnsibleModule, *words: str, given: str | None = None) -> Any:
    """Returns what the command prints as JSON, or ends the module with its refusal."""
    program = module.get_bin_path("applianctl", required=True)
    _, output, errors = module.run_command(
        [program, "--json", *words], data=given, binary_data=True, expand_user_and_vars=False
    )
    try:
        result = json.loads(output)
    except ValueError:
        module.fail_json(msg=errors.strip())
    if isinstance(result, dict) and "error" in result:
        module.fail_json(msg="; ".join(filter(None, (result["error"], result["hint"]))), mistakes=result["mistakes"])
    return result


def change(module: AnsibleModule, command: list[str], arguments: list[str], given: str | None = None) -> None:
    options = ["--dry-run"] * module.check_mode
    for name in "confirm_within", "vrf":
        options += [f"--{name.replace('_', '-')}={module.params[name]}"] if module.params.get(name) else []
    result = ask(module, *command, *options, "--", *arguments, given=given)
    for warning in result.pop("warnings", ()):
        module.warn(warning)
    for group in result.get("held_back", ()):
        module.warn(f"{group['hosts'][0]} is held back: {group['reason']}")
    module.exit_json(**result | {"diff": {"prepared": result["diff"]}})


def set_for_targets(key: str, spec: dict[str, Any]) -> None:
    module = AnsibleModule({key: spec | {"required": True}} | TARGETS | CHANGE, supports_check_mode=True)
    change(module, [f"set-{key}"], [*module.params["targets"], str(module.params[key])])
