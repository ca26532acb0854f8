groups:
  - name: tidegate
    rules:
      - alert: TidegateHasNoLeader
        expr: absent(tidegate_scaler_leading == 1)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No scaler leads, so nothing is deployed or scaled. Look at the scalers' logs.
      - alert: TidegateGatewayIsCutOff
        expr: tidegate_scaler_connected == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The gateway at {{ $labels.instance }} has lost its scaler, and its routes are going stale.
      - alert: TidegateGatewayIsSilent
        expr: max(tidegate_silent_gateways) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The leader does not hear every gateway, so nothing scales down. Check port 9443 between the pods.
      - alert: TidegateWritesFail
        expr: sum(rate(tidegate_scaler_writes_total{outcome=~"refused|unavailable"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The API server keeps failing the scaler's writes. Look for WriteRefused Events.
      - alert: TidegateSettingsAreRefused
        expr: max(tidegate_settings_refused) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The ConfigMap tidegate-settings is not applied. Look for SettingsRefused Events.
      - alert: TidegateDefaultPluginIsUnusable
        expr: max(tidegate_default_plugins_unusable) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A Plugin in default-plugins is missing or invalid, so public routes are blocked. Look for DefaultPluginUnusable Events.
      - alert: TidegateWebhookIsUnreachable
        expr: max(tidegate_webhook_unreachable) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The API server cannot call the webhook, so bad objects are stored. Check its port in firewalls.
      - alert: TidegateScalerPanics
        expr: sum(increase(tidegate_scaler_panics_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The scaler has met a bug. Its log has the details; please report them.
      - alert: TidegateCertificateExpiresSoon
        expr: min by (certificate) (tidegate_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The certificate {{ $labels.certificate }} has less than 14 days left.
      - alert: TidegateCertificateExpiresNow
        expr: min by (certificate) (tidegate_certificate_expiry_timestamp_seconds) - time() < 86400
        labels: {severity: critical}
        annotations:
          summary: The certificate {{ $labels.certificate }} has expired, or will within a day.

  - name: tidegate-apps
    rules:
      - alert: TidegateAppCannotStart
        # A failing app is tried at least every 10 minutes, so this does not flap.
        expr: |
          sum by (namespace, service, revision) (increase(tidegate_cold_starts_total{outcome="failed"}[15m])) > 0
            unless sum by (namespace, service, revision) (increase(tidegate_cold_starts_total{outcome="ready"}[15m])) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.revision }} cannot start. Run: tidegate why {{ $labels.service }} -n {{ $labels.namespace }}"
      - alert: TidegateAppLacksPods
        expr: |
          max by (namespace, service, revision) (tidegate_desired_pods)
            > max by (namespace, service, revision) (tidegate_ready_pods)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.revision }} has fewer pods than it needs. Run: tidegate why {{ $labels.service }} -n {{ $labels.namespace }}"
      - alert: TidegateAppTurnsCallersAway
        expr: sum by (namespace, service, reason) (rate(tidegate_refusals_total{reason=~"QueueFull|HoldTimeout"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.service }} refuses requests with {{ $labels.reason }}. Raise its max-scale, max-held or hold-timeout."
      - alert: TidegateAppAnswersWithErrors
        # Stop pages and waiting pages are 503s that were asked for.
        expr: |
          (
            sum by (namespace, service) (rate(tidegate_requests_total{service!="", status="5xx"}[5m]))
              - (
                sum by (namespace, service) (rate(tidegate_refusals_total{reason=~"Stopped|Starting|Asleep"}[5m]))
                  or 0 * sum by (namespace, service) (rate(tidegate_requests_total[5m]))
              )
          ) / sum by (namespace, service) (rate(tidegate_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.service }} answers {{ $value | humanizePercentage }} of its requests with a 5xx."

  - name: tidegate-routes
    rules:
      - alert: TidegateRouteAnswersWithErrors
        # A 503 may be a stop page that was asked for, so the next alert goes by the reason for it.
        expr: |
          sum by (namespace, route, host) (rate(tidegate_route_requests_total{route!="", code=~"5..", code!="503"}[5m]))
            / sum by (namespace, route, host) (rate(tidegate_route_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.route }} answers {{ $value | humanizePercentage }} of its requests with a 5xx. Run: tidegate routes '{{ $labels.host }}' -n {{ $labels.namespace }}"
      - alert: TidegateRouteLeadsNowhere
        expr: sum by (reason) (rate(tidegate_refusals_total{reason=~"Blocked|BackendMissing|NoEndpoints"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Requests get a 503 with the reason {{ $labels.reason }}. Run: tidegate routes -A"
