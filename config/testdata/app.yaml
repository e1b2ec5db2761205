# The same settings as ceph.conf.
mon_host: "[v2:192.0.2.1:3300/0,v1:192.0.2.1:6789/0] 192.0.2.2"
ms_type: async+rdma
ms_async_rdma_buffer_size: 32K
ms_async_rdma_send_buffers: 2000
ms_max_backoff: 15
database:
  host: db.example
  keyring: not ours
osd:
  ms_type: async+dpdk
client:
  admin_socket: /run/$cluster-$name.asok
  admin_socket_mode: 0660
  ms_max_backoff: 2.5
client.app:
  keyring: /etc/app/$id.keyring
  ms_async_rdma_fallback: yes
  ms_async_rdma_gid_idx: 3
  ms_routers:
    - 192.0.2.7:7000
    - 192.0.2.8:7000
