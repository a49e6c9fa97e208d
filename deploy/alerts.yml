# `page` wakes someone: customers are going untold, and that will not end by itself.
# `ticket` can wait for the working day. Put your copy of the docs before each `runbook` path.
# Every process reports the same ledger, hence `max`. The scrape job must be named sendonce.
groups:
  - name: sendonce
    rules:
      - alert: SendonceDown
        expr: max(up{job="sendonce"}) == 0 or absent(up{job="sendonce"})
        for: 5m
        labels: { severity: page }
        annotations:
          summary: No sendonce process answers.
          runbook: docs/runbook.md#sendoncedown

      - alert: SendonceDatabaseAway
        expr: max(notification_database_up) == 0
        for: 10m
        labels: { severity: page }
        annotations:
          summary: No sendonce process can read PostgreSQL.
          runbook: docs/runbook.md#sendoncedatabaseaway

      - alert: SendonceStageUnhealthy
        expr: notification_unhealthy_stages > 0 and notification_database_up == 1
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: A stage of {{ $labels.instance }} has died or hung, and nothing has restarted it.
          runbook: docs/runbook.md#sendoncestageunhealthy

      - alert: SendonceKafkaUnreadable
        expr: max(notification_kafka_unreadable) == 1
        for: 15m
        labels: { severity: page }
        annotations:
          summary: The topic cannot be read, so no event comes in.
          runbook: docs/runbook.md#sendoncekafkaunreadable

      - alert: SendonceConsumerLag
        expr: >
          sum(notification_consumer_lag) > 1000
          and sum(notification_consumer_lag) >= sum(notification_consumer_lag offset 10m)
        for: 15m
        labels: { severity: page }
        annotations:
          summary: "{{ $value }} records wait in Kafka, and their number is not falling."
          runbook: docs/runbook.md#sendonceconsumerlag

      - alert: SendonceEventsWaiting
        expr: max(notification_oldest_event_seconds) > 1800
        for: 5m
        labels: { severity: page }
        annotations:
          summary: An event has waited {{ $value | humanizeDuration }} for its messages to be made.
          runbook: docs/runbook.md#sendonceeventswaiting

      # Such a message is put off a minute at a time, and so is never long overdue.
      - alert: SendonceContactsAwaited
        expr: sum(increase(notification_contact_waits_total[5m])) > 0
        for: 30m
        labels: { severity: page }
        annotations:
          summary: Late messages have waited half an hour for the contact service.
          runbook: docs/runbook.md#sendoncecontactsawaited

      # Quiet while an operator holds all of the channel's providers: they know.
      - alert: SendonceQueueAgeing
        expr: >
          max by (channel) (notification_oldest_due_seconds) > 1800
          unless min by (channel) (notification_provider_paused{cause="operator"}) == 1
        for: 5m
        labels: { severity: page }
        annotations:
          summary: A message on {{ $labels.channel }} has been due for {{ $value | humanizeDuration }}.
          runbook: docs/runbook.md#sendoncequeueageing

      - alert: SendonceProviderPaused
        expr: max by (provider) (notification_provider_paused{cause="fault"}) == 1
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.provider }} is paused after a fault."
          runbook: docs/runbook.md#sendonceproviderpaused

      - alert: SendonceProviderHeld
        expr: max by (provider) (notification_provider_paused{cause="operator"}) == 1
        for: 2h
        labels: { severity: ticket }
        annotations:
          summary: An operator paused {{ $labels.provider }} over two hours ago.
          runbook: docs/runbook.md#sendonceproviderheld

      - alert: SendonceDoubtsStuck
        expr: max by (channel) (notification_stuck_doubts) > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $value }} messages on {{ $labels.channel }} may or may not have gone."
          runbook: docs/runbook.md#sendoncedoubtsstuck

      - alert: SendonceTemplateMissing
        expr: sum(increase(notification_template_missing_total[1h])) > 0
        labels: { severity: ticket }
        annotations:
          summary: Messages were not made, for want of a template or a variable.
          runbook: docs/runbook.md#sendoncetemplatemissing

      - alert: SendonceEventsFailed
        expr: >
          max by (outcome) (notification_recent_events{outcome=~"failed|partial"}) > 0
          or sum by (outcome) (increase(notification_events_total{outcome="failed"}[1h])) > 0
        labels: { severity: ticket }
        annotations:
          summary: Events ended as {{ $labels.outcome }}, with messages that were never made.
          runbook: docs/runbook.md#sendonceeventsfailed

      - alert: SendonceRecordsRejected
        expr: max(notification_recent_events{outcome="rejected"}) > 0
        labels: { severity: ticket }
        annotations:
          summary: "{{ $value }} of the last day's records could not be read."
          runbook: docs/runbook.md#sendoncerecordsrejected

      - alert: SendonceEmailsFailed
        expr: max(notification_failed_messages{channel="EMAIL"}) > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $value }} emails have failed, and wait for Retry or Abandon."
          runbook: docs/runbook.md#sendonceemailsfailed

      # Some pushes always fail: people uninstall apps.
      - alert: SendoncePushesFailing
        expr: >
          max(notification_recent_messages{channel="PUSH", status="FAILED"})
          / (sum(max by (status) (notification_recent_messages{channel="PUSH"})) >= 100) > 0.25
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the last day's pushes have failed."
          runbook: docs/runbook.md#sendoncepushesfailing

      - alert: SendonceBounceRateHigh
        expr: >
          max(notification_recent_messages{channel="EMAIL", status="BOUNCED"})
          / (sum(max by (status) (
              notification_recent_messages{channel="EMAIL", status=~"SENT|DELIVERED|BOUNCED"}
            )) >= 100) > 0.05
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the last day's emails have bounced."
          runbook: docs/runbook.md#sendoncebounceratehigh
