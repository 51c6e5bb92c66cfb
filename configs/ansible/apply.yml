# This play applies a config to one gateway at a time. The config lies beside the play, and is either named after the
# gateway, or is the group.yaml that all of them run:
#
#     ansible-playbook -i gateway,gateway2 apply.yml [--check] [-e gateway_config=FILE]
#
# The play stops at the first gateway that cannot be reached afterwards, or is not healthy. That one goes back to its
# old config by itself, and the rest are not touched.
- name: Configure the gateways
  hosts: all
  remote_user: root
  gather_facts: false
  serial: 1
  any_errors_fatal: true
  vars:
    gateway_config: "{{ lookup('ansible.builtin.first_found', [inventory_hostname ~ '.yaml', 'group.yaml']) }}"
    gateway_health_retries: 20  # three seconds apart
    ansible_python_interpreter: /usr/bin/python3
    ansible_remote_tmp: /tmp/ansible  # root's home is read-only
  tasks:
    - name: Apply the config
      ansible.builtin.command:
        cmd: applianctl config apply - --json --confirm-within 180 {{ '--dry-run' if ansible_check_mode else '' }}
        stdin: "{{ lookup('ansible.builtin.file', gateway_config) }}"
      check_mode: false
      register: applied
      changed_when: applied.rc == 0 and (applied.stdout | from_json).changed
      failed_when: false
      no_log: true  # Ansible would write the config, with its key, to the gateway's journal.

    - name: Stop if it is refused
      ansible.builtin.fail:
        msg: "{{ applied.stderr | default(applied.msg, true) | default(applied.stdout, true) }}"
      when: applied.rc != 0

    - name: Show the difference and any warnings
      ansible.builtin.debug:
        msg: "{{ (result.diff | regex_replace('(?<![a-z])key[^a-z].*', 'key: (hidden)')).splitlines() + result.warnings }}"
      vars:
        result: "{{ applied.stdout | from_json }}"
      when: applied is changed

    - name: Log in anew
      ansible.builtin.meta: reset_connection

    # This also runs if nothing has changed here, since the next gateway may be the only one that still works.
    - name: Wait until the health is ok or standby
      ansible.builtin.command: applianctl status
      register: health
      until: health.rc == 0
      retries: "{{ gateway_health_retries }}"
      delay: 3
      changed_when: false
      when: not ansible_check_mode

    - name: Keep the change
      ansible.builtin.command: applianctl confirm
      changed_when: false
      when: (applied.stdout | from_json).unconfirmed is not none and not ansible_check_mode
