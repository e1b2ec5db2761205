# Run with: promtool test rules alerts_test.yml
#
# In each test one service stalls from minute 2 to minute 7, another for a
# single scrape, and a third for a different cause.
rule_files:
  - alerts.yml
evaluation_interval: 15s
tests:
  - interval: 15s
    input_series:
      - {series: 'msgr_stalls{cause="handler_slow", instance="stuck"}', values: 0x7 1x19 0x8}
      - {series: 'msgr_stalls{cause="handler_slow", instance="blip"}', values: 0x19 1 0x15}
      - {series: 'msgr_stalls{cause="peer_not_reading", instance="other"}', values: 1x36}
    alert_rule_test:
      - {alertname: MsgrHandlerSlow, eval_time: 2m15s}
      - {alertname: MsgrHandlerSlow, eval_time: 8m}
      - alertname: MsgrHandlerSlow
        eval_time: 5m
        exp_alerts:
          - exp_labels: {cause: handler_slow, instance: stuck, severity: warning}
            exp_annotations:
              summary: 'A handler on stuck is not keeping up'
              description: >-
                Find what the handler waits for, or move long work off it.
                `msgrctl why SOCKET` on that host gives the peer and the numbers.

  - interval: 15s
    input_series:
      - {series: 'msgr_stalls{cause="peer_not_reading", instance="stuck"}', values: 0x7 1x19 0x8}
      - {series: 'msgr_stalls{cause="peer_not_reading", instance="blip"}', values: 0x19 1 0x15}
      - {series: 'msgr_stalls{cause="peer_stalled_mid_message", instance="other"}', values: 1x36}
    alert_rule_test:
      - {alertname: MsgrPeerNotReading, eval_time: 2m15s}
      - {alertname: MsgrPeerNotReading, eval_time: 8m}
      - alertname: MsgrPeerNotReading
        eval_time: 5m
        exp_alerts:
          - exp_labels: {cause: peer_not_reading, instance: stuck, severity: warning}
            exp_annotations:
              summary: 'A peer of stuck is not reading'
              description: >-
                Look at the peer: it is frozen, overloaded or cut off.
                `msgrctl why SOCKET` on that host gives the peer and the numbers.

  - interval: 15s
    input_series:
      - {series: 'msgr_stalls{cause="peer_stalled_mid_message", instance="stuck"}', values: 0x7 1x19 0x8}
      - {series: 'msgr_stalls{cause="peer_stalled_mid_message", instance="blip"}', values: 0x19 1 0x15}
      - {series: 'msgr_stalls{cause="rx_chunks_held", instance="other"}', values: 1x36}
    alert_rule_test:
      - {alertname: MsgrPeerStalledMidMessage, eval_time: 2m15s}
      - {alertname: MsgrPeerStalledMidMessage, eval_time: 8m}
      - alertname: MsgrPeerStalledMidMessage
        eval_time: 5m
        exp_alerts:
          - exp_labels: {cause: peer_stalled_mid_message, instance: stuck, severity: warning}
            exp_annotations:
              summary: 'A peer of stuck stopped in the middle of a message'
              description: >-
                Look at the peer and at the path to it.
                `msgrctl why SOCKET` on that host gives the peer and the numbers.

  - interval: 15s
    input_series:
      - {series: 'msgr_stalls{cause="rx_chunks_held", instance="stuck"}', values: 0x7 1x19 0x8}
      - {series: 'msgr_stalls{cause="rx_chunks_held", instance="blip"}', values: 0x19 1 0x15}
      - {series: 'msgr_stalls{cause="rx_pool_exhausted", instance="other"}', values: 1x36}
    alert_rule_test:
      - {alertname: MsgrRxChunksHeld, eval_time: 2m15s}
      - {alertname: MsgrRxChunksHeld, eval_time: 8m}
      - alertname: MsgrRxChunksHeld
        eval_time: 5m
        exp_alerts:
          - exp_labels: {cause: rx_chunks_held, instance: stuck, severity: warning}
            exp_annotations:
              summary: 'stuck is holding RDMA receive chunks'
              description: >-
                Read the connection, and release retained messages and buffers.
                `msgrctl why SOCKET` on that host gives the peer and the numbers.

  - interval: 15s
    input_series:
      - {series: 'msgr_stalls{cause="rx_pool_exhausted", instance="stuck"}', values: 0x7 1x19 0x8}
      - {series: 'msgr_stalls{cause="rx_pool_exhausted", instance="blip"}', values: 0x19 1 0x15}
      - {series: 'msgr_stalls{cause="no_credits", instance="other"}', values: 1x36}
    alert_rule_test:
      - {alertname: MsgrRxPoolExhausted, eval_time: 2m15s}
      - {alertname: MsgrRxPoolExhausted, eval_time: 8m}
      - alertname: MsgrRxPoolExhausted
        eval_time: 5m
        exp_alerts:
          - exp_labels: {cause: rx_pool_exhausted, instance: stuck, severity: critical}
            exp_annotations:
              summary: 'Memory for receiving on stuck has run out'
              description: >-
                Find who holds the memory, or raise the limit that was reached.
                `msgrctl why SOCKET` on that host gives the peer and the numbers.

  - interval: 15s
    input_series:
      - {series: 'msgr_stalls{cause="no_credits", instance="stuck"}', values: 0x7 1x19 0x8}
      - {series: 'msgr_stalls{cause="no_credits", instance="blip"}', values: 0x19 1 0x15}
      - {series: 'msgr_stalls{cause="completions_late", instance="other"}', values: 1x36}
    alert_rule_test:
      - {alertname: MsgrNoCredits, eval_time: 2m15s}
      - {alertname: MsgrNoCredits, eval_time: 8m}
      - alertname: MsgrNoCredits
        eval_time: 5m
        exp_alerts:
          - exp_labels: {cause: no_credits, instance: stuck, severity: warning}
            exp_annotations:
              summary: 'Writes on stuck wait for RDMA credits'
              description: >-
                Look at why the peer is not reading.
                `msgrctl why SOCKET` on that host gives the peer and the numbers.

  - interval: 15s
    input_series:
      - {series: 'msgr_stalls{cause="completions_late", instance="stuck"}', values: 0x7 1x19 0x8}
      - {series: 'msgr_stalls{cause="completions_late", instance="blip"}', values: 0x19 1 0x15}
      - {series: 'msgr_stalls{cause="router_buffers_exhausted", instance="other"}', values: 1x36}
    alert_rule_test:
      - {alertname: MsgrCompletionsLate, eval_time: 2m15s}
      - {alertname: MsgrCompletionsLate, eval_time: 8m}
      - alertname: MsgrCompletionsLate
        eval_time: 5m
        exp_alerts:
          - exp_labels: {cause: completions_late, instance: stuck, severity: critical}
            exp_annotations:
              summary: 'RDMA work requests on stuck are not completing'
              description: >-
                Check the port, the link and the peer with msgrctl doctor.
                `msgrctl why SOCKET` on that host gives the peer and the numbers.

  - interval: 15s
    input_series:
      - {series: 'msgr_stalls{cause="router_buffers_exhausted", instance="stuck"}', values: 0x7 1x19 0x8}
      - {series: 'msgr_stalls{cause="router_buffers_exhausted", instance="blip"}', values: 0x19 1 0x15}
      - {series: 'msgr_stalls{cause="handshakes_pending", instance="other"}', values: 1x36}
    alert_rule_test:
      - {alertname: MsgrRouterBuffersExhausted, eval_time: 2m15s}
      - {alertname: MsgrRouterBuffersExhausted, eval_time: 8m}
      - alertname: MsgrRouterBuffersExhausted
        eval_time: 5m
        exp_alerts:
          - exp_labels: {cause: router_buffers_exhausted, instance: stuck, severity: warning}
            exp_annotations:
              summary: 'Streams wait for buffers at the router stuck'
              description: >-
                Look at the destination that is not reading.
                `msgrctl why SOCKET` on that host gives the peer and the numbers.

  - interval: 15s
    input_series:
      - {series: 'msgr_stalls{cause="handshakes_pending", instance="stuck"}', values: 0x7 1x19 0x8}
      - {series: 'msgr_stalls{cause="handshakes_pending", instance="blip"}', values: 0x19 1 0x15}
      - {series: 'msgr_stalls{cause="reconnecting", instance="other"}', values: 1x36}
    alert_rule_test:
      - {alertname: MsgrHandshakesPending, eval_time: 2m15s}
      - {alertname: MsgrHandshakesPending, eval_time: 8m}
      - alertname: MsgrHandshakesPending
        eval_time: 5m
        exp_alerts:
          - exp_labels: {cause: handshakes_pending, instance: stuck, severity: warning}
            exp_annotations:
              summary: 'Connections to stuck are stuck in their handshakes'
              description: >-
                Look at who connects and does not finish.
                `msgrctl why SOCKET` on that host gives the peer and the numbers.

  - interval: 15s
    input_series:
      - {series: 'msgr_stalls{cause="reconnecting", instance="stuck"}', values: 0x7 1x19 0x8}
      - {series: 'msgr_stalls{cause="reconnecting", instance="blip"}', values: 0x19 1 0x15}
      - {series: 'msgr_stalls{cause="handler_slow", instance="other"}', values: 1x36}
    alert_rule_test:
      - {alertname: MsgrReconnecting, eval_time: 2m15s}
      - {alertname: MsgrReconnecting, eval_time: 8m}
      - alertname: MsgrReconnecting
        eval_time: 5m
        exp_alerts:
          - exp_labels: {cause: reconnecting, instance: stuck, severity: warning}
            exp_annotations:
              summary: 'A connection of stuck is down and waits to resume'
              description: >-
                Check that the peer is running and reachable.
                `msgrctl why SOCKET` on that host gives the peer and the numbers.
