# This play applies a config to one gateway at a time. The config lies in the current directory, and is either named after
# the gateway, or is the group.yaml that all of them run:
#
#     ansible-playbook -i gw2,gw1 -u USER appliance.gateway.apply [--check --diff] [-e gateway_config=FILE]
#
# The play stops at the first gateway that cannot be reached afterwards, or is not healthy. That one goes back to its
# old config by itself, and the rest are not touched.
- name: Configure the gateways
  hosts: all
  gather_facts: false
  serial: 1
  any_errors_fatal: true
  vars:
    here: "{{ lookup('ansible.builtin.env', 'PWD') }}"
    gateway_config: "{{ lookup('ansible.builtin.first_found', [here ~ '/' ~ inventory_hostname ~ '.yaml', here ~ '/group.yaml']) }}"
    gateway_health_retries: 20  # three seconds apart
    ansible_python_interpreter: /usr/bin/python3
    ansible_pipelining: true  # Root's home is read-only, and the config's secrets stay off the gateway's disk.
  tasks:
    - name: Apply the config
      appliance.gateway.config:
        content: "{{ lookup('ansible.builtin.file', [here, gateway_config] | path_join, rstrip=false) }}"
        confirm_within: 3m
      register: applied

    - name: Wait until the management port has its new settings
      appliance.gateway.facts:
      register: seen
      until: "'not in force yet' not in seen.ansible_facts.gateway.warnings | join"
      retries: "{{ gateway_health_retries }}"
      delay: 3
      when: applied.unconfirmed is not none and not ansible_check_mode

    - name: Log in anew
      ansible.builtin.meta: reset_connection

    # This also runs if nothing has changed here, since the next gateway may be the only one that still works.
    - name: Wait until the health is ok or standby
      appliance.gateway.facts:
      register: seen
      until: seen.ansible_facts.gateway.health in ['ok', 'standby']
      retries: "{{ gateway_health_retries }}"
      delay: 3
      failed_when: seen.ansible_facts.gateway.health not in ['ok', 'standby']
      when: not ansible_check_mode

    - name: Keep the change
      appliance.gateway.confirm:
      changed_when: false
      when: applied.unconfirmed is not none and not ansible_check_mode
