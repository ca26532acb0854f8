# For `promtool test rules`. Each alert has a series that must fire it, beside one that must not.
rule_files: [../../conf/helm/tidegate/files/alerts.yaml]
tests:
  - name: a handover is no alarm, but a lasting lack of a leader is
    interval: 1m
    input_series:
      - {series: 'tidegate_scaler_leading{instance="a"}', values: 1x4 0x20}
      - {series: 'tidegate_scaler_leading{instance="b"}', values: 0x5 1x4 0x14}
    alert_rule_test:
      - {alertname: TidegateHasNoLeader, eval_time: 10m}
      - alertname: TidegateHasNoLeader
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No scaler leads, so nothing is deployed or scaled. Look at the scalers' logs."}

  - name: a mistake that is mended at once is no alarm, but a fault in the installation that lasts is
    interval: 1m
    input_series:
      - {series: 'tidegate_settings_refused{instance="a"}', values: 0 1 0x7 1x10}
      - {series: 'tidegate_webhook_unreachable{instance="a"}', values: 1x2 0x6 1x10}
    alert_rule_test:
      - {alertname: TidegateSettingsAreRefused, eval_time: 1m}
      - {alertname: TidegateWebhookIsUnreachable, eval_time: 2m}
      - alertname: TidegateSettingsAreRefused
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: The ConfigMap tidegate-settings is not applied. Look for SettingsRefused Events.}
      - alertname: TidegateWebhookIsUnreachable
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The API server cannot call the webhook, so bad objects are stored. Check its port in firewalls.

  - name: a default plugin that arrives just after the settings is no alarm, but one that stays away is
    interval: 30s
    input_series:
      - {series: 'tidegate_default_plugins_unusable{instance="a"}', values: 0 1 0x7 1x10}
    alert_rule_test:
      - {alertname: TidegateDefaultPluginIsUnusable, eval_time: 2m}
      - alertname: TidegateDefaultPluginIsUnusable
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: A Plugin in default-plugins is missing or invalid, so public routes are blocked. Look for DefaultPluginUnusable Events.

  - name: trouble in Tidegate's own pods
    interval: 1m
    input_series:
      - {series: 'tidegate_scaler_connected{instance="a"}', values: 1x30}
      - {series: 'tidegate_scaler_connected{instance="b"}', values: 1x9 0x20}
      - {series: tidegate_silent_gateways, values: 0x9 1x20}
      - {series: tidegate_scaler_panics_total, values: 0x24 1x5}
      - {series: 'tidegate_scaler_writes_total{outcome="conflict"}', values: 0+5x60}
      - {series: 'tidegate_scaler_writes_total{outcome="refused"}', values: 0x19 1+1x40}
    alert_rule_test:
      - {alertname: TidegateGatewayIsSilent, eval_time: 12m}
      - {alertname: TidegateScalerPanics, eval_time: 20m}
      - {alertname: TidegateWritesFail, eval_time: 25m}
      - alertname: TidegateGatewayIsCutOff
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, instance: b}
            exp_annotations: {summary: "The gateway at b has lost its scaler, and its routes are going stale."}
      - alertname: TidegateGatewayIsSilent
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The leader does not hear every gateway, so nothing scales down. Check port 9443 between the pods.
      - alertname: TidegateScalerPanics
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: The scaler has met a bug. Its log has the details; please report them.}
      - alertname: TidegateWritesFail
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: The API server keeps failing the scaler's writes. Look for WriteRefused Events.}

  - name: certificates with 60 days, 10 days and half a day left
    interval: 1m
    input_series:
      - {series: 'tidegate_certificate_expiry_timestamp_seconds{certificate="a/fresh"}', values: 5184000x90}
      - {series: 'tidegate_certificate_expiry_timestamp_seconds{certificate="a/old"}', values: 864000x90}
      - {series: 'tidegate_certificate_expiry_timestamp_seconds{certificate="a/last"}', values: 43200x10}
    alert_rule_test:
      - alertname: TidegateCertificateExpiresNow
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, certificate: a/last}
            exp_annotations: {summary: "The certificate a/last has expired, or will within a day."}
      - alertname: TidegateCertificateExpiresSoon
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, certificate: a/old}
            exp_annotations: {summary: The certificate a/old has less than 14 days left.}

  - name: an app that fails to start, and one that did so once
    interval: 1m
    input_series:
      - {series: 'tidegate_cold_starts_total{namespace="a",service="bad",revision="bad-1",outcome="failed"}', values: 0+1x10}
      - {series: 'tidegate_cold_starts_total{namespace="a",service="bad",revision="bad-1",outcome="ready"}', values: 0x10}
      - {series: 'tidegate_cold_starts_total{namespace="a",service="ok",revision="ok-1",outcome="failed"}', values: 0 1x9}
      - {series: 'tidegate_cold_starts_total{namespace="a",service="ok",revision="ok-1",outcome="ready"}', values: 0 0 1x8}
    alert_rule_test:
      - alertname: TidegateAppCannotStart
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, service: bad, revision: bad-1}
            exp_annotations: {summary: "bad-1 cannot start. Run: tidegate why bad -n a"}

  - name: an app that lacks pods across a change of leader, and one that sleeps
    interval: 1m
    input_series:
      - {series: 'tidegate_desired_pods{instance="a",namespace="a",service="big",revision="big-1"}', values: 3x9 stale}
      - {series: 'tidegate_ready_pods{instance="a",namespace="a",service="big",revision="big-1"}', values: 1x9 stale}
      - {series: 'tidegate_desired_pods{instance="b",namespace="a",service="big",revision="big-1"}', values: _x10 3x10}
      - {series: 'tidegate_ready_pods{instance="b",namespace="a",service="big",revision="big-1"}', values: _x10 1x10}
      - {series: 'tidegate_desired_pods{namespace="a",service="idle",revision="idle-1"}', values: 0x20}
      - {series: 'tidegate_ready_pods{namespace="a",service="idle",revision="idle-1"}', values: 0x20}
    alert_rule_test:
      - alertname: TidegateAppLacksPods
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, service: big, revision: big-1}
            exp_annotations: {summary: "big-1 has fewer pods than it needs. Run: tidegate why big -n a"}

  - name: errors and refusals count, but stop pages do not
    interval: 1m
    input_series:
      - {series: 'tidegate_requests_total{namespace="a",service="bad",status="2xx"}', values: 0+90x20}
      - {series: 'tidegate_requests_total{namespace="a",service="bad",status="5xx"}', values: 0+10x20}
      - {series: 'tidegate_requests_total{namespace="a",service="full",status="2xx"}', values: 0+99x20}
      - {series: 'tidegate_requests_total{namespace="a",service="full",status="5xx"}', values: 0+1x20}
      - {series: 'tidegate_refusals_total{namespace="a",service="full",reason="QueueFull"}', values: 0+1x20}
      - {series: 'tidegate_requests_total{namespace="a",service="off",status="5xx"}', values: 0+50x20}
      - {series: 'tidegate_refusals_total{namespace="a",service="off",reason="Stopped"}', values: 0+50x20}
    alert_rule_test:
      - alertname: TidegateAppAnswersWithErrors
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, service: bad}
            exp_annotations: {summary: a/bad answers 10% of its requests with a 5xx.}
      - alertname: TidegateAppTurnsCallersAway
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, service: full, reason: QueueFull}
            exp_annotations:
              summary: a/full refuses requests with QueueFull. Raise its max-scale, max-held or hold-timeout.

  - name: a route that fails is named with its host, but one that shows a stop page is not
    interval: 1m
    input_series:
      - {series: 'tidegate_route_requests_total{namespace="ns", route="ingress/ns/web", host="a.test", code="200"}', values: 0+60x30}
      - {series: 'tidegate_route_requests_total{namespace="ns", route="ingress/ns/web", host="a.test", code="502"}', values: 0+20x30}
      - {series: 'tidegate_route_requests_total{namespace="ns", route="ingress/ns/web", host="b.test", code="503"}', values: 0+60x30}
      - {series: 'tidegate_refusals_total{reason="Stopped"}', values: 0+60x30}
      - {series: 'tidegate_refusals_total{reason="NoEndpoints"}', values: 0+1x30}
    alert_rule_test:
      - alertname: TidegateRouteAnswersWithErrors
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ns, route: ingress/ns/web, host: a.test}
            exp_annotations:
              summary: "ingress/ns/web answers 25% of its requests with a 5xx. Run: tidegate routes 'a.test' -n ns"
      - alertname: TidegateRouteLeadsNowhere
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, reason: NoEndpoints}
            exp_annotations: {summary: "Requests get a 503 with the reason NoEndpoints. Run: tidegate routes -A"}
