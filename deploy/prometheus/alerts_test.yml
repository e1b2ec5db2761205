# Run with: promtool test rules alerts_test.yml
#
# One service stalls for the 29 s that a frozen peer lasts, and another for a
# single scrape. For the other alerts, one counter rises and another stands still.
rule_files:
  - alerts.yml
evaluation_interval: 5s
tests:
  - interval: 5s
    input_series:
      - {series: 'msgr_stalls{cause="handler_slow", instance="stuck"}', values: 0x3 1x5 0x80}
      - {series: 'msgr_stalls{cause="handler_slow", instance="blip"}', values: 0x6 1 0x80}
      - {series: 'msgr_stalls{cause="peer_not_reading", instance="stuck"}', values: 0x3 1x5 0x80}
      - {series: 'msgr_stalls{cause="peer_not_reading", instance="blip"}', values: 0x6 1 0x80}
      - {series: 'msgr_stalls{cause="peer_stalled_mid_message", instance="stuck"}', values: 0x3 1x5 0x80}
      - {series: 'msgr_stalls{cause="peer_stalled_mid_message", instance="blip"}', values: 0x6 1 0x80}
      - {series: 'msgr_stalls{cause="rx_chunks_held", instance="stuck"}', values: 0x3 1x5 0x80}
      - {series: 'msgr_stalls{cause="rx_chunks_held", instance="blip"}', values: 0x6 1 0x80}
      - {series: 'msgr_stalls{cause="rx_pool_exhausted", instance="stuck"}', values: 0x3 1x5 0x80}
      - {series: 'msgr_stalls{cause="rx_pool_exhausted", instance="blip"}', values: 0x6 1 0x80}
      - {series: 'msgr_stalls{cause="no_credits", instance="stuck"}', values: 0x3 1x5 0x80}
      - {series: 'msgr_stalls{cause="no_credits", instance="blip"}', values: 0x6 1 0x80}
      - {series: 'msgr_stalls{cause="completions_late", instance="stuck"}', values: 0x3 1x5 0x80}
      - {series: 'msgr_stalls{cause="completions_late", instance="blip"}', values: 0x6 1 0x80}
      - {series: 'msgr_stalls{cause="router_buffers_exhausted", instance="stuck"}', values: 0x3 1x5 0x80}
      - {series: 'msgr_stalls{cause="router_buffers_exhausted", instance="blip"}', values: 0x6 1 0x80}
      - {series: 'msgr_stalls{cause="handshakes_pending", instance="stuck"}', values: 0x3 1x5 0x80}
      - {series: 'msgr_stalls{cause="handshakes_pending", instance="blip"}', values: 0x6 1 0x80}
      - {series: 'msgr_stalls{cause="reconnecting", instance="stuck"}', values: 0x3 1x5 0x80}
      - {series: 'msgr_stalls{cause="reconnecting", instance="blip"}', values: 0x6 1 0x80}
      - {series: 'msgr_stalls{cause="calls_unanswered", instance="stuck"}', values: 0x3 1x5 0x80}
      - {series: 'msgr_stalls{cause="calls_unanswered", instance="blip"}', values: 0x6 1 0x80}
      - {series: 'msgr_stalls{cause="requests_held", instance="stuck"}', values: 0x3 1x5 0x80}
      - {series: 'msgr_stalls{cause="requests_held", instance="blip"}', values: 0x6 1 0x80}
      - {series: 'msgr_stalls{cause="deadlock", instance="stuck"}', values: 0x3 1x5 0x80}
      - {series: 'msgr_stalls{cause="deadlock", instance="blip"}', values: 0x6 1 0x80}
      - {series: 'msgr_stalls{cause="send_budget_exhausted", instance="stuck"}', values: 0x3 1x5 0x80}
      - {series: 'msgr_stalls{cause="send_budget_exhausted", instance="blip"}', values: 0x6 1 0x80}
      - {series: 'msgr_stalls{cause="network_losing", instance="stuck"}', values: 0x3 1x5 0x80}
      - {series: 'msgr_stalls{cause="network_losing", instance="blip"}', values: 0x6 1 0x80}
      - {series: 'msgr_stalls{cause="network_slow", instance="stuck"}', values: 0x3 1x5 0x80}
      - {series: 'msgr_stalls{cause="rail_down", instance="stuck"}', values: 0x3 1x5 0x80}
      - {series: 'msgr_stalls{cause="network_slow", instance="blip"}', values: 0x6 1 0x80}
      - {series: 'msgr_stalls{cause="rail_down", instance="blip"}', values: 0x6 1 0x80}
      - {series: 'msgr_stalls{cause="dial_failing", instance="stuck"}', values: 0x3 1x5 0x80}
      - {series: 'msgr_stalls{cause="dial_failing", instance="blip"}', values: 0x6 1 0x80}
      - {series: 'msgr_stalls{cause="descriptors_exhausted", instance="stuck"}', values: 0x3 1x5 0x80}
      - {series: 'msgr_stalls{cause="descriptors_exhausted", instance="blip"}', values: 0x6 1 0x80}
      - {series: 'msgr_worker_lost_sessions_total{instance="stuck"}', values: 0x3 1x85}
      - {series: 'msgr_worker_lost_sessions_total{instance="calm"}', values: 7x90}
      - {series: 'msgr_worker_session_expiries_total{instance="stuck"}', values: 0x3 1x85}
      - {series: 'msgr_worker_session_expiries_total{instance="calm"}', values: 7x90}
      - {series: 'msgr_worker_faults_total{instance="stuck"}', values: 0x3 1x85}
      - {series: 'msgr_worker_faults_total{instance="calm"}', values: 7x90}
      - {series: 'msgr_worker_auth_failures_total{instance="stuck"}', values: 0x3 1x85}
      - {series: 'msgr_worker_auth_failures_total{instance="calm"}', values: 7x90}
      - {series: 'msgr_rdma_dispatcher_connections_tcp_total{instance="stuck"}', values: 0x3 1x85}
      - {series: 'msgr_rdma_dispatcher_connections_tcp_total{instance="calm"}', values: 7x90}
      - {series: 'msgr_worker_fault_injection{instance="stuck"}', values: 0x3 1x5 0x80}
      - {series: 'msgr_worker_fault_injection{instance="calm"}', values: 0x90}
    promql_expr_test:
      - expr: count by (alertname, cause, instance) (ALERTS{alertstate="firing"})
        eval_time: 35s
        exp_samples:
          - {labels: '{alertname="MsgrHandlerSlow", cause="handler_slow", instance="stuck"}', value: 1}
          - {labels: '{alertname="MsgrPeerNotReading", cause="peer_not_reading", instance="stuck"}', value: 1}
          - {labels: '{alertname="MsgrPeerStalledMidMessage", cause="peer_stalled_mid_message", instance="stuck"}', value: 1}
          - {labels: '{alertname="MsgrRxChunksHeld", cause="rx_chunks_held", instance="stuck"}', value: 1}
          - {labels: '{alertname="MsgrRxPoolExhausted", cause="rx_pool_exhausted", instance="stuck"}', value: 1}
          - {labels: '{alertname="MsgrNoCredits", cause="no_credits", instance="stuck"}', value: 1}
          - {labels: '{alertname="MsgrCompletionsLate", cause="completions_late", instance="stuck"}', value: 1}
          - {labels: '{alertname="MsgrRouterBuffersExhausted", cause="router_buffers_exhausted", instance="stuck"}', value: 1}
          - {labels: '{alertname="MsgrHandshakesPending", cause="handshakes_pending", instance="stuck"}', value: 1}
          - {labels: '{alertname="MsgrReconnecting", cause="reconnecting", instance="stuck"}', value: 1}
          - {labels: '{alertname="MsgrCallsUnanswered", cause="calls_unanswered", instance="stuck"}', value: 1}
          - {labels: '{alertname="MsgrRequestsHeld", cause="requests_held", instance="stuck"}', value: 1}
          - {labels: '{alertname="MsgrDeadlock", cause="deadlock", instance="stuck"}', value: 1}
          - {labels: '{alertname="MsgrSendBudgetExhausted", cause="send_budget_exhausted", instance="stuck"}', value: 1}
          - {labels: '{alertname="MsgrNetworkLosing", cause="network_losing", instance="stuck"}', value: 1}
          - {labels: '{alertname="MsgrNetworkSlow", cause="network_slow", instance="stuck"}', value: 1}
          - {labels: '{alertname="MsgrRailDown", cause="rail_down", instance="stuck"}', value: 1}
          - {labels: '{alertname="MsgrDialFailing", cause="dial_failing", instance="stuck"}', value: 1}
          - {labels: '{alertname="MsgrDescriptorsExhausted", cause="descriptors_exhausted", instance="stuck"}', value: 1}
          - {labels: '{alertname="MsgrSessionLost", instance="stuck"}', value: 1}
          - {labels: '{alertname="MsgrSessionExpired", instance="stuck"}', value: 1}
          - {labels: '{alertname="MsgrSocketFailed", instance="stuck"}', value: 1}
          - {labels: '{alertname="MsgrPeerRefused", instance="stuck"}', value: 1}
          - {labels: '{alertname="MsgrFellBackToTCP", instance="stuck"}', value: 1}
          - {labels: '{alertname="MsgrFaultInjection", instance="stuck"}', value: 1}
      - expr: ALERTS
        eval_time: 7m
        exp_samples: []
