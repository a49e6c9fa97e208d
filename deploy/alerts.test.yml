# promtool test rules deploy/alerts.test.yml
# Each case lists every alert that fires, so it also shows that the others stay quiet.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a working day, with one process down and a short pause, alerts nobody
    interval: 1m
    input_series:
      - { series: 'up{job="sendonce", instance="a"}', values: 1x180 }
      - { series: 'up{job="sendonce", instance="b"}', values: 0x180 }
      - { series: 'notification_database_up', values: 1x180 }
      - { series: 'notification_unhealthy_stages', values: 0x180 }
      - { series: 'notification_kafka_unreadable', values: 0x170 1x10 }
      - { series: 'notification_contact_waits_total', values: 0x170 1+1x10 }
      - { series: 'notification_consumer_lag', values: 200x180 }
      - { series: 'notification_oldest_event_seconds', values: 2x180 }
      - { series: 'notification_oldest_due_seconds{channel="EMAIL"}', values: 30x180 }
      - { series: 'notification_provider_paused{provider="mailgun", channel="EMAIL", cause="fault"}', values: 0x170 1x10 }
      - { series: 'notification_provider_paused{provider="mailgun", channel="EMAIL", cause="operator"}', values: 0x180 }
      - { series: 'notification_doubts{channel="EMAIL"}', values: 5x180 }
      - { series: 'notification_stuck_doubts{channel="EMAIL"}', values: 0x180 }
      - { series: 'notification_template_missing_total', values: 3x180 }
      - { series: 'notification_events_total{outcome="failed"}', values: 3x180 }
      - { series: 'notification_recent_events{outcome="failed"}', values: 0x180 }
      - { series: 'notification_recent_events{outcome="rejected"}', values: 0x180 }
      - { series: 'notification_recent_events{outcome="stale"}', values: 9x180 }
      - { series: 'notification_failed_messages{channel="EMAIL"}', values: 0x180 }
      - { series: 'notification_failed_messages{channel="PUSH"}', values: 40x180 }
      - { series: 'notification_recent_messages{channel="PUSH", status="FAILED"}', values: 40x180 }
      - { series: 'notification_recent_messages{channel="PUSH", status="SENT"}', values: 900x180 }
      - { series: 'notification_recent_messages{channel="EMAIL", status="BOUNCED"}', values: 10x180 }
      - { series: 'notification_recent_messages{channel="EMAIL", status="DELIVERED"}', values: 900x180 }
    promql_expr_test:
      - &firing
        expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 3h
        exp_samples: []

  - name: every process is down
    interval: 1m
    input_series:
      - { series: 'up{job="sendonce", instance="a"}', values: 0x10 }
    promql_expr_test:
      - <<: *firing
        eval_time: 10m
        exp_samples: [{ labels: '{alertname="SendonceDown", severity="page"}', value: 1 }]

  - name: no process is even listed
    interval: 1m
    input_series:
      - { series: 'up{job="other"}', values: 1x10 }
    promql_expr_test:
      - <<: *firing
        eval_time: 10m
        exp_samples: [{ labels: '{alertname="SendonceDown", severity="page"}', value: 1 }]

  - name: PostgreSQL is away, and stages wait for it
    interval: 1m
    input_series:
      - { series: 'up{job="sendonce", instance="a"}', values: 1x180 }
      - { series: 'notification_database_up', values: 0x20 }
      - { series: 'notification_unhealthy_stages', values: 2x20 }
    promql_expr_test:
      - <<: *firing
        eval_time: 15m
        exp_samples: [{ labels: '{alertname="SendonceDatabaseAway", severity="page"}', value: 1 }]

  - name: a stage has died
    interval: 1m
    input_series:
      - { series: 'up{job="sendonce", instance="a"}', values: 1x180 }
      - { series: 'notification_database_up', values: 1x20 }
      - { series: 'notification_unhealthy_stages', values: 1x20 }
    promql_expr_test:
      - <<: *firing
        eval_time: 15m
        exp_samples: [{ labels: '{alertname="SendonceStageUnhealthy", severity="ticket"}', value: 1 }]

  - name: Kafka cannot be read
    interval: 1m
    input_series:
      - { series: 'up{job="sendonce", instance="a"}', values: 1x180 }
      - { series: 'notification_kafka_unreadable', values: 1x20 }
    promql_expr_test:
      - <<: *firing
        eval_time: 20m
        exp_samples: [{ labels: '{alertname="SendonceKafkaUnreadable", severity="page"}', value: 1 }]

  - name: lag grows
    interval: 1m
    input_series:
      - { series: 'up{job="sendonce", instance="a"}', values: 1x180 }
      - { series: 'notification_consumer_lag', values: 2000+100x30 }
    promql_expr_test:
      - <<: *firing
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="SendonceConsumerLag", severity="page"}', value: 1 }]

  - name: a backlog that is draining alerts nobody
    interval: 1m
    input_series:
      - { series: 'up{job="sendonce", instance="a"}', values: 1x180 }
      - { series: 'notification_consumer_lag', values: 900000-1000x30 }
    promql_expr_test:
      - { <<: *firing, eval_time: 30m, exp_samples: [] }

  - name: events wait
    interval: 1m
    input_series:
      - { series: 'up{job="sendonce", instance="a"}', values: 1x180 }
      - { series: 'notification_oldest_event_seconds', values: 0+60x40 }
    promql_expr_test:
      - <<: *firing
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="SendonceEventsWaiting", severity="page"}', value: 1 }]

  - name: late messages wait for their contacts
    interval: 1m
    input_series:
      - { series: 'up{job="sendonce", instance="a"}', values: 1x180 }
      - { series: 'notification_contact_waits_total', values: 0+1x40 }
    promql_expr_test:
      - <<: *firing
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="SendonceContactsAwaited", severity="page"}', value: 1 }]

  - name: the queue ages, and one of two providers is held
    interval: 1m
    input_series:
      - { series: 'up{job="sendonce", instance="a"}', values: 1x180 }
      - { series: 'notification_oldest_due_seconds{channel="EMAIL"}', values: 0+60x60 }
      - { series: 'notification_provider_paused{provider="mailgun", channel="EMAIL", cause="operator"}', values: 1x60 }
      - { series: 'notification_provider_paused{provider="smtp", channel="EMAIL", cause="operator"}', values: 0x60 }
    promql_expr_test:
      - <<: *firing
        eval_time: 40m
        exp_samples: [{ labels: '{alertname="SendonceQueueAgeing", severity="page"}', value: 1 }]

  - name: a queue that an operator holds alerts nobody
    interval: 1m
    input_series:
      - { series: 'up{job="sendonce", instance="a"}', values: 1x180 }
      - { series: 'notification_oldest_due_seconds{channel="EMAIL"}', values: 0+60x60 }
      - { series: 'notification_provider_paused{provider="mailgun", channel="EMAIL", cause="operator"}', values: 1x60 }
    promql_expr_test:
      - { <<: *firing, eval_time: 40m, exp_samples: [] }

  - name: a paused provider whose mail fails over wakes nobody
    interval: 1m
    input_series:
      - { series: 'up{job="sendonce", instance="a"}', values: 1x180 }
      - { series: 'notification_provider_paused{provider="mailgun", channel="EMAIL", cause="fault"}', values: 1x20 }
    promql_expr_test:
      - <<: *firing
        eval_time: 20m
        exp_samples: [{ labels: '{alertname="SendonceProviderPaused", severity="ticket"}', value: 1 }]

  - name: a pause is forgotten
    interval: 1m
    input_series:
      - { series: 'up{job="sendonce", instance="a"}', values: 1x180 }
      - { series: 'notification_provider_paused{provider="mailgun", channel="EMAIL", cause="operator"}', values: 1x130 }
    promql_expr_test:
      - <<: *firing
        eval_time: 130m
        exp_samples: [{ labels: '{alertname="SendonceProviderHeld", severity="ticket"}', value: 1 }]

  - name: a doubt needs a person
    interval: 1m
    input_series:
      - { series: 'up{job="sendonce", instance="a"}', values: 1x180 }
      - { series: 'notification_stuck_doubts{channel="EMAIL"}', values: 1x10 }
    promql_expr_test:
      - <<: *firing
        eval_time: 10m
        exp_samples: [{ labels: '{alertname="SendonceDoubtsStuck", severity="ticket"}', value: 1 }]

  - name: one message lacks its template
    interval: 1m
    input_series:
      - { series: 'up{job="sendonce", instance="a"}', values: 1x180 }
      - { series: 'notification_template_missing_total', values: 0x5 1x5 }
    promql_expr_test:
      - <<: *firing
        eval_time: 10m
        exp_samples: [{ labels: '{alertname="SendonceTemplateMissing", severity="ticket"}', value: 1 }]

  - name: an event is partly planned
    interval: 1m
    input_series:
      - { series: 'up{job="sendonce", instance="a"}', values: 1x180 }
      - { series: 'notification_recent_events{outcome="partial"}', values: 1x5 }
    promql_expr_test:
      - <<: *firing
        eval_time: 5m
        exp_samples: [{ labels: '{alertname="SendonceEventsFailed", severity="ticket"}', value: 1 }]

  - name: an event fails days after it came
    interval: 1m
    input_series:
      - { series: 'up{job="sendonce", instance="a"}', values: 1x180 }
      - { series: 'notification_events_total{outcome="failed"}', values: 0x5 1x5 }
    promql_expr_test:
      - <<: *firing
        eval_time: 10m
        exp_samples: [{ labels: '{alertname="SendonceEventsFailed", severity="ticket"}', value: 1 }]

  - name: a record is rejected
    interval: 1m
    input_series:
      - { series: 'up{job="sendonce", instance="a"}', values: 1x180 }
      - { series: 'notification_recent_events{outcome="rejected"}', values: 1x5 }
    promql_expr_test:
      - <<: *firing
        eval_time: 5m
        exp_samples: [{ labels: '{alertname="SendonceRecordsRejected", severity="ticket"}', value: 1 }]

  - name: an email fails
    interval: 1m
    input_series:
      - { series: 'up{job="sendonce", instance="a"}', values: 1x180 }
      - { series: 'notification_failed_messages{channel="EMAIL"}', values: 1x10 }
    promql_expr_test:
      - <<: *firing
        eval_time: 10m
        exp_samples: [{ labels: '{alertname="SendonceEmailsFailed", severity="ticket"}', value: 1 }]

  - name: half of the pushes fail
    interval: 1m
    input_series:
      - { series: 'up{job="sendonce", instance="a"}', values: 1x180 }
      - { series: 'notification_recent_messages{channel="PUSH", status="FAILED", instance="a"}', values: 60x20 }
      - { series: 'notification_recent_messages{channel="PUSH", status="SENT", instance="a"}', values: 60x20 }
    promql_expr_test:
      - <<: *firing
        eval_time: 20m
        exp_samples: [{ labels: '{alertname="SendoncePushesFailing", severity="ticket"}', value: 1 }]

  - name: eight in a hundred bounce, as two processes report it
    interval: 1m
    input_series:
      - { series: 'up{job="sendonce", instance="a"}', values: 1x180 }
      - { series: 'notification_recent_messages{channel="EMAIL", status="BOUNCED", instance="a"}', values: 8x20 }
      - { series: 'notification_recent_messages{channel="EMAIL", status="DELIVERED", instance="a"}', values: 92x20 }
      - { series: 'notification_recent_messages{channel="EMAIL", status="BOUNCED", instance="b"}', values: 8x20 }
      - { series: 'notification_recent_messages{channel="EMAIL", status="DELIVERED", instance="b"}', values: 92x20 }
    promql_expr_test:
      - <<: *firing
        eval_time: 20m
        exp_samples: [{ labels: '{alertname="SendonceBounceRateHigh", severity="ticket"}', value: 1 }]

  - name: one bounce in five is too few to judge
    interval: 1m
    input_series:
      - { series: 'up{job="sendonce", instance="a"}', values: 1x180 }
      - { series: 'notification_recent_messages{channel="EMAIL", status="BOUNCED", instance="a"}', values: 1x20 }
      - { series: 'notification_recent_messages{channel="EMAIL", status="SENT", instance="a"}', values: 4x20 }
    promql_expr_test:
      - { <<: *firing, eval_time: 20m, exp_samples: [] }
