# Alerts for services that embed msgr: one for each cause of a stall.
# msgr_stalls is 0 for every cause while all is well, under full load too.
groups:
  - name: msgr
    rules:
      - alert: MsgrHandlerSlow
        expr: msgr_stalls{cause="handler_slow"} > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: 'A handler on {{ $labels.instance }} is not keeping up'
          description: >-
            Find what the handler waits for, or move long work off it.
            `msgrctl why SOCKET` on that host gives the peer and the numbers.

      - alert: MsgrPeerNotReading
        expr: msgr_stalls{cause="peer_not_reading"} > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: 'A peer of {{ $labels.instance }} is not reading'
          description: >-
            Look at the peer: it is frozen, overloaded or cut off.
            `msgrctl why SOCKET` on that host gives the peer and the numbers.

      - alert: MsgrPeerStalledMidMessage
        expr: msgr_stalls{cause="peer_stalled_mid_message"} > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: 'A peer of {{ $labels.instance }} stopped in the middle of a message'
          description: >-
            Look at the peer and at the path to it.
            `msgrctl why SOCKET` on that host gives the peer and the numbers.

      - alert: MsgrRxChunksHeld
        expr: msgr_stalls{cause="rx_chunks_held"} > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} is holding RDMA receive chunks'
          description: >-
            Read the connection, and release retained messages and buffers.
            `msgrctl why SOCKET` on that host gives the peer and the numbers.

      - alert: MsgrRxPoolExhausted
        expr: msgr_stalls{cause="rx_pool_exhausted"} > 0
        for: 30s
        labels:
          severity: critical
        annotations:
          summary: 'Memory for receiving on {{ $labels.instance }} has run out'
          description: >-
            Find who holds the memory, or raise the limit that was reached.
            `msgrctl why SOCKET` on that host gives the peer and the numbers.

      - alert: MsgrNoCredits
        expr: msgr_stalls{cause="no_credits"} > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: 'Writes on {{ $labels.instance }} wait for RDMA credits'
          description: >-
            Look at why the peer is not reading.
            `msgrctl why SOCKET` on that host gives the peer and the numbers.

      - alert: MsgrCompletionsLate
        expr: msgr_stalls{cause="completions_late"} > 0
        for: 30s
        labels:
          severity: critical
        annotations:
          summary: 'RDMA work requests on {{ $labels.instance }} are not completing'
          description: >-
            Check the port, the link and the peer with msgrctl doctor.
            `msgrctl why SOCKET` on that host gives the peer and the numbers.

      - alert: MsgrRouterBuffersExhausted
        expr: msgr_stalls{cause="router_buffers_exhausted"} > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: 'Streams wait for buffers at the router {{ $labels.instance }}'
          description: >-
            Look at the destination that is not reading.
            `msgrctl why SOCKET` on that host gives the peer and the numbers.

      - alert: MsgrHandshakesPending
        expr: msgr_stalls{cause="handshakes_pending"} > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: 'Connections to {{ $labels.instance }} are stuck in their handshakes'
          description: >-
            Look at who connects and does not finish.
            `msgrctl why SOCKET` on that host gives the peer and the numbers.

      - alert: MsgrReconnecting
        expr: msgr_stalls{cause="reconnecting"} > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: 'A connection of {{ $labels.instance }} is down and waits to resume'
          description: >-
            Check that the peer is running and reachable.
            `msgrctl why SOCKET` on that host gives the peer and the numbers.
