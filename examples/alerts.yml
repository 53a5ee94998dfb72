# Prometheus alert rules for the /metrics of `staysail web`. They expect the scrape job to be named
# "staysail". docs/metrics.md describes each metric.
groups:
  - name: staysail-fleet
    rules:
      # An agent that said goodbye is "stopped", and raises no alert.
      - alert: StaysailAgentLost
        expr: staysail_web_agent_state{state="lost"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.agent }} went silent without saying goodbye"

      - alert: StaysailAgentRestarting
        expr: changes(staysail_web_agent_starts_total[15m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent }} restarted {{ $value }} times in 15 minutes"

      # The alert has the finding's own severity.
      - alert: StaysailFinding
        expr: staysail_web_finding{severity=~"warning|error|critical"} == 1
        for: 2m
        annotations:
          summary: "{{ $labels.agent }}: {{ $labels.code }} {{ $labels.subject }}"

      - alert: StaysailBacklog
        expr: staysail_web_agent_backlog_events > 10000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.agent }} has {{ $value }} events that the broker has not taken"

      - alert: StaysailEventsLost
        expr: increase(staysail_web_gaps_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Some events will never arrive; the timeline shows whose, and why

  # While one of these fires, the alerts above may be missing.
  - name: staysail-web
    rules:
      - alert: StaysailWebDown
        expr: up{job="staysail"} == 0 or absent(up{job="staysail"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Prometheus cannot read staysail web

      - alert: StaysailBrokerUnreachable
        expr: staysail_web_broker_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: staysail web cannot reach the broker, so every agent's state is unknown

      - alert: StaysailHistoryFailing
        expr: staysail_web_history_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: staysail web cannot use its history; its pages and its log name the cause

      - alert: StaysailMetricsCut
        expr: staysail_web_omitted_objects{reason="limit"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} objects of {{ $labels.schema }} are over the limit on series"
