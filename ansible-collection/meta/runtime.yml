requires_ansible: ">=2.15"
