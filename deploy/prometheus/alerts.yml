# Alerts for services that embed msgr: one for each cause of a stall, and some for what leaves no stall behind.
# msgr_stalls is 0 for every cause while all is well, under full load too.
# By default a frozen peer is dropped after 30 s, so no rule waits that long. Scrape every 10 s or oftener.
groups:
  - name: msgr
    rules:
      - alert: MsgrHandlerSlow
        expr: msgr_stalls{cause="handler_slow"} > 0
        for: 10s
        labels:
          severity: warning
        annotations:
          summary: 'A handler on {{ $labels.instance }} is not keeping up'
          description: >-
            Find what the handler waits for, or move long work off it.
            `msgrctl why SOCKET` on that host gives the peer and the numbers.

      - alert: MsgrPeerNotReading
        expr: msgr_stalls{cause="peer_not_reading"} > 0
        for: 10s
        labels:
          severity: warning
        annotations:
          summary: 'A peer of {{ $labels.instance }} is not reading'
          description: >-
            Look at the peer: it is frozen, overloaded or cut off.
            `msgrctl why SOCKET` on that host gives the peer and the numbers.

      - alert: MsgrPeerStalledMidMessage
        expr: msgr_stalls{cause="peer_stalled_mid_message"} > 0
        for: 10s
        labels:
          severity: warning
        annotations:
          summary: 'A peer of {{ $labels.instance }} stopped in the middle of a message'
          description: >-
            Look at the peer and at the path to it.
            `msgrctl why SOCKET` on that host gives the peer and the numbers.

      - alert: MsgrRxChunksHeld
        expr: msgr_stalls{cause="rx_chunks_held"} > 0
        for: 10s
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} is holding RDMA receive chunks'
          description: >-
            Read the connection, and release retained messages and buffers.
            `msgrctl why SOCKET` on that host gives the peer and the numbers.

      - alert: MsgrRxPoolExhausted
        expr: msgr_stalls{cause="rx_pool_exhausted"} > 0
        for: 10s
        labels:
          severity: critical
        annotations:
          summary: 'Memory for receiving on {{ $labels.instance }} has run out'
          description: >-
            Find who holds the memory, or raise the limit that was reached.
            `msgrctl why SOCKET` on that host gives the peer and the numbers.

      - alert: MsgrNoCredits
        expr: msgr_stalls{cause="no_credits"} > 0
        for: 10s
        labels:
          severity: warning
        annotations:
          summary: 'Writes on {{ $labels.instance }} wait for RDMA credits'
          description: >-
            Look at why the peer is not reading.
            `msgrctl why SOCKET` on that host gives the peer and the numbers.

      - alert: MsgrCompletionsLate
        expr: msgr_stalls{cause="completions_late"} > 0
        for: 10s
        labels:
          severity: critical
        annotations:
          summary: 'RDMA work requests on {{ $labels.instance }} are not completing'
          description: >-
            Check the port, the link and the peer with msgrctl doctor.
            `msgrctl why SOCKET` on that host gives the peer and the numbers.

      - alert: MsgrRouterBuffersExhausted
        expr: msgr_stalls{cause="router_buffers_exhausted"} > 0
        for: 10s
        labels:
          severity: warning
        annotations:
          summary: 'Streams wait for buffers at the router {{ $labels.instance }}'
          description: >-
            Look at the destination that is not reading.
            `msgrctl why SOCKET` on that host gives the peer and the numbers.

      - alert: MsgrHandshakesPending
        expr: msgr_stalls{cause="handshakes_pending"} > 0
        for: 10s
        labels:
          severity: warning
        annotations:
          summary: 'Connections to {{ $labels.instance }} are stuck in their handshakes'
          description: >-
            Look at who connects and does not finish.
            `msgrctl why SOCKET` on that host gives the peer and the numbers.

      - alert: MsgrReconnecting
        expr: msgr_stalls{cause="reconnecting"} > 0
        for: 10s
        labels:
          severity: warning
        annotations:
          summary: 'A connection of {{ $labels.instance }} is down and waits to resume'
          description: >-
            Check that the peer is running and reachable.
            `msgrctl why SOCKET` on that host gives the peer and the numbers.

      - alert: MsgrCallsUnanswered
        expr: msgr_stalls{cause="calls_unanswered"} > 0
        for: 10s
        labels:
          severity: warning
        annotations:
          summary: 'Calls from {{ $labels.instance }} get no reply'
          description: >-
            Follow the wait to the process that holds them.
            `msgrctl why SOCKET` on that host gives the peer and the numbers.

      - alert: MsgrRequestsHeld
        expr: msgr_stalls{cause="requests_held"} > 0
        for: 10s
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} holds requests and does not reply'
          description: >-
            Find what the goroutines that serve them wait for.
            `msgrctl why SOCKET` on that host gives the peer and the numbers.

      - alert: MsgrDeadlock
        expr: msgr_stalls{cause="deadlock"} > 0
        for: 10s
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.instance }} is in a circle of waits'
          description: >-
            Give the calls a deadline, or restart one member.
            `msgrctl why SOCKET` on that host gives the peer and the numbers.

      - alert: MsgrSendBudgetExhausted
        expr: msgr_stalls{cause="send_budget_exhausted"} > 0
        for: 10s
        labels:
          severity: critical
        annotations:
          summary: 'Memory for sending on {{ $labels.instance }} has run out'
          description: >-
            Find the peers that do not read, or raise the limit.
            `msgrctl why SOCKET` on that host gives the peer and the numbers.

      - alert: MsgrNetworkLosing
        expr: msgr_stalls{cause="network_losing"} > 0
        for: 10s
        labels:
          severity: warning
        annotations:
          summary: 'A path from {{ $labels.instance }} loses packets'
          description: >-
            Check the link, its counters and its MTU.
            `msgrctl why SOCKET` on that host gives the peer and the numbers.

      - alert: MsgrNetworkSlow
        expr: msgr_stalls{cause="network_slow"} > 0
        for: 10s
        labels:
          severity: warning
        annotations:
          summary: 'A path from {{ $labels.instance }} carries less than is sent'
          description: >-
            Look for a slow or crowded link.
            `msgrctl why SOCKET` on that host gives the peer and the numbers.

      - alert: MsgrRailDown
        expr: msgr_stalls{cause="rail_down"} > 0
        for: 10s
        labels:
          severity: warning
        annotations:
          summary: 'A rail of {{ $labels.instance }} is out of use'
          description: >-
            Traffic goes on over the other rails. Check the cable, the ports and the switch.
            `msgrctl why SOCKET` on that host gives the two addresses.

      - alert: MsgrDialFailing
        expr: msgr_stalls{cause="dial_failing"} > 0
        for: 10s
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} cannot reach a peer'
          description: >-
            Check that the peer is running and reachable.
            `msgrctl why SOCKET` on that host gives the peer and the numbers.

      - alert: MsgrDescriptorsExhausted
        expr: msgr_stalls{cause="descriptors_exhausted"} > 0
        for: 10s
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.instance }} has run out of descriptors'
          description: >-
            Raise ulimit -n, or find the leak.
            `msgrctl why SOCKET` on that host gives the peer and the numbers.

      - alert: MsgrSessionLost
        expr: increase(msgr_worker_lost_sessions_total[5m]) > 0
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.instance }} has lost a session'
          description: >-
            Messages or calls were under way, and may not have arrived.
            `msgrctl history SOCKET` on that host gives the peer and the numbers.

      - alert: MsgrSessionExpired
        expr: increase(msgr_worker_session_expiries_total[5m]) > 0
        labels:
          severity: critical
        annotations:
          summary: 'A peer of {{ $labels.instance }} did not return in time'
          description: >-
            Check that the peer is running and reachable.
            `msgrctl history SOCKET` on that host gives the peer and the numbers.

      - alert: MsgrSocketFailed
        expr: increase(msgr_worker_faults_total[5m]) > 0
        labels:
          severity: warning
        annotations:
          summary: 'A socket of {{ $labels.instance }} has failed'
          description: >-
            A peer has crashed, frozen or been cut off.
            `msgrctl history SOCKET` on that host gives the peer and the numbers.

      - alert: MsgrPeerRefused
        expr: increase(msgr_worker_auth_failures_total[5m]) > 0
        labels:
          severity: warning
        annotations:
          summary: 'A key or an identity was refused at or by {{ $labels.instance }}'
          description: >-
            Compare the keyrings or certificates of the two ends.
            `msgrctl history SOCKET` on that host gives the peer and the numbers.

      - alert: MsgrFellBackToTCP
        expr: increase(msgr_rdma_dispatcher_connections_tcp_total[5m]) > 0
        labels:
          severity: warning
        annotations:
          summary: 'A connection of {{ $labels.instance }} uses TCP in place of RDMA'
          description: >-
            Run msgrctl doctor on both hosts.
            `msgrctl top SOCKET` on that host gives the peer and the numbers.

      - alert: MsgrFaultInjection
        expr: msgr_worker_fault_injection > 0
        for: 10s
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} injects faults on purpose'
          description: >-
            Set the ms_inject_ options back to 0.
            `msgrctl why SOCKET` on that host gives the peer and the numbers.
