groups:
  - name: appliance
    rules:
      - alert: GatewayUnreachable
        expr: up{job="appliance"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus cannot reach {{ $labels.instance }}"
          description: >-
            On its console, run "applianctl status".
      - alert: GatewayServiceDown
        expr: appliance_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.service }} on {{ $labels.instance }} does not answer"
          description: >-
            Run "systemctl status applianced appliance-dataplane".
      - alert: GatewayLinkDown
        expr: appliance_link_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.link }} on {{ $labels.instance }} is down"
          description: >-
            "applianctl status" says why.
      - alert: GatewayRouterDead
        expr: appliance_routes_without_router > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has a route of which no router answers"
          description: >-
            "applianctl status" names the route and the router.
      - alert: GatewayAddressTaken
        expr: appliance_link_address_conflicts > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Another host has an address of {{ $labels.link }} on {{ $labels.instance }}"
          description: >-
            "applianctl status" names that host.
      - alert: GatewayDegraded
        expr: appliance_health{state="degraded"} == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is degraded"
          description: >-
            "applianctl status" says why.
      - alert: GatewayLostItsRules
        expr: increase(appliance_control_events_total{event="rules_restored"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Another program changes the nftables rules of {{ $labels.instance }}"
          description: >-
            Traffic stopped until they were put back. Look for "flush ruleset", which nftables.service runs.
      - alert: GatewayChangedByHand
        expr: increase(appliance_control_events_total{event="settings_restored"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "An address, route or sysctl of {{ $labels.instance }} had to be put back"
          description: >-
            "applianctl events --warnings" says which.
      - alert: GatewayDropping
        expr: rate(appliance_drops_total{reason=~".*_full|no_(buffer|path|connection)|.*(send|connection)_failed"}[5m]) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} drops packets: {{ $labels.reason }}"
          description: >-
            "applianctl counters" explains the reason.
      - alert: GatewayMissingFrames
        expr: rate(appliance_link_receive_missed_total[5m]) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.link }} on {{ $labels.instance }} receives more than its workers take"
          description: >-
            See the workers' load in "applianctl top".
      - alert: GatewayPeersFallingBack
        expr: increase(appliance_control_events_total{event="cm_fallbacks"}[15m]) > 5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Connections from {{ $labels.instance }} keep failing"
          description: >-
            "applianctl events --warnings" names the peers.
      - alert: GatewayPortErrors
        expr: increase(appliance_port_errors_total{counter=~"symbol_error|link_.*|port_rcv_errors|local_link_integrity_errors"}[1h]) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.port }} on {{ $labels.instance }} counts {{ $labels.counter }}"
          description: >-
            Check the cable and the switch port.
      - alert: GatewayShortOfBuffers
        expr: appliance_free_buffers < 512
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is running out of packet buffers"
          description: >-
            Raise "buffers" under "dataplane" in the config.
