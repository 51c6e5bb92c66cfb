# This play applies a config to each gateway. The config is named after the gateway and lies beside the play:
#
#     ansible-playbook -i gateway1, apply.yml [--check]
#
# A gateway that cannot be reached afterwards, or is not healthy, goes back to its old config by itself.
- name: Configure the gateways
  hosts: all
  remote_user: root
  gather_facts: false
  serial: 1
  vars:
    gateway_config: "{{ inventory_hostname }}.yaml"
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

    - name: Show the difference and any warnings
      ansible.builtin.debug:
        msg: "{{ (applied.stdout | from_json).diff.splitlines() + (applied.stdout | from_json).warnings }}"
      when: applied is changed

    - name: Log in anew
      ansible.builtin.meta: reset_connection

    - name: Keep the change if the gateway is healthy
      when: (applied.stdout | from_json).unconfirmed is not none and not ansible_check_mode
      block:
        - name: Wait for health
          ansible.builtin.command: applianctl status
          register: health
          until: health.rc == 0
          retries: 20
          delay: 3
          changed_when: false

        - name: Confirm
          ansible.builtin.command: applianctl confirm
          changed_when: false
