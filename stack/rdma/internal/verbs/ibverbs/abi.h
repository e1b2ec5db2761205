// The parts of libibverbs' and librdmacm's binary interfaces that the provider uses,
// declared here so that building needs no RDMA headers.
//
// TestDeclarationsMatchHeader reads this file, so keep to one member a line.
// abi_x stands for ibv_x, and cma_x for rdma_x, in either case. A member named pad is skipped, and
// a trailing comment gives a member's real name. A struct marked "prefix" is
// allocated only by the library, and we declare only its start.

#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>

enum {
	ABI_ACCESS_LOCAL_WRITE = 1,
	ABI_ACCESS_REMOTE_WRITE = 2,
	ABI_ACCESS_REMOTE_READ = 4,
	ABI_ACCESS_MW_BIND = 16,
	ABI_ACCESS_RELAXED_ORDERING = 1 << 20,
	ABI_DEVICE_MEM_WINDOW_TYPE_2A = 1 << 23,
	ABI_DEVICE_MEM_WINDOW_TYPE_2B = 1 << 24,
	ABI_MW_TYPE_2 = 2,
	ABI_LINK_LAYER_ETHERNET = 2,
	ABI_QPF_GRH_REQUIRED = 1,
	ABI_MTU_256 = 1,
	ABI_MTU_4096 = 5,

	ABI_QPT_RC = 2,
	ABI_QPS_INIT = 1,
	ABI_QPS_RTR = 2,
	ABI_QPS_RTS = 3,
	ABI_QPS_ERR = 6,

	ABI_QP_STATE = 1 << 0,
	ABI_QP_ACCESS_FLAGS = 1 << 3,
	ABI_QP_PKEY_INDEX = 1 << 4,
	ABI_QP_PORT = 1 << 5,
	ABI_QP_AV = 1 << 7,
	ABI_QP_PATH_MTU = 1 << 8,
	ABI_QP_TIMEOUT = 1 << 9,
	ABI_QP_RETRY_CNT = 1 << 10,
	ABI_QP_RNR_RETRY = 1 << 11,
	ABI_QP_RQ_PSN = 1 << 12,
	ABI_QP_MAX_QP_RD_ATOMIC = 1 << 13,
	ABI_QP_MIN_RNR_TIMER = 1 << 15,
	ABI_QP_SQ_PSN = 1 << 16,
	ABI_QP_MAX_DEST_RD_ATOMIC = 1 << 17,
	ABI_QP_DEST_QPN = 1 << 20,

	ABI_WR_SEND = 2,
	ABI_WR_SEND_WITH_IMM = 3,
	ABI_WR_RDMA_READ = 4,
	ABI_WR_LOCAL_INV = 7,
	ABI_WR_BIND_MW = 8,
	ABI_SEND_SIGNALED = 2,
	ABI_SEND_INLINE = 8,

	ABI_WC_WITH_IMM = 2,
	ABI_WC_SUCCESS = 0,
	ABI_WC_LOC_LEN_ERR = 1,
	ABI_WC_LOC_PROT_ERR = 4,
	ABI_WC_WR_FLUSH_ERR = 5,
	ABI_WC_MW_BIND_ERR = 6,
	ABI_WC_REM_INV_REQ_ERR = 9,
	ABI_WC_REM_ACCESS_ERR = 10,
	ABI_WC_REM_OP_ERR = 11,
	ABI_WC_RETRY_EXC_ERR = 12,
	ABI_WC_RNR_RETRY_EXC_ERR = 13,

	ABI_EVENT_CQ_ERR = 0,
	ABI_EVENT_QP_FATAL = 1,
	ABI_EVENT_QP_REQ_ERR = 2,
	ABI_EVENT_QP_ACCESS_ERR = 3,
	ABI_EVENT_DEVICE_FATAL = 8,
	ABI_EVENT_PORT_ACTIVE = 9,
	ABI_EVENT_PORT_ERR = 10,
	ABI_EVENT_LID_CHANGE = 11,
	ABI_EVENT_PKEY_CHANGE = 12,
	ABI_EVENT_SM_CHANGE = 13,
	ABI_EVENT_CLIENT_REREGISTER = 17,
	ABI_EVENT_GID_CHANGE = 18,

	CMA_PS_TCP = 0x106,
	CMA_CM_EVENT_ADDR_RESOLVED = 0,
	CMA_CM_EVENT_ROUTE_RESOLVED = 2,
	CMA_CM_EVENT_CONNECT_REQUEST = 4,
	CMA_CM_EVENT_CONNECT_RESPONSE = 5,
	CMA_CM_EVENT_REJECTED = 8,
	CMA_CM_EVENT_ESTABLISHED = 9,
	CMA_CM_EVENT_DISCONNECTED = 10,
	CMA_CM_EVENT_DEVICE_REMOVAL = 11,
};

struct abi_device;
struct abi_pd;

struct abi_device_attr {
	char fw_ver[64];
	uint64_t pad0[4];
	uint32_t vendor_id;
	uint32_t vendor_part_id;
	uint32_t pad1[2];
	int max_qp_wr;
	unsigned int device_cap_flags;
	int pad2[3];
	int max_cqe;
	int pad3[2];
	int max_qp_rd_atom;
	int pad4[2];
	int max_qp_init_rd_atom;
	int pad5[18];
};

// Later headers add members, which the IBVERBS_1.1 symbol never writes.
struct abi_port_attr { // grows
	uint32_t pad0[2];
	uint32_t active_mtu;
	uint32_t pad1[5];
	uint16_t pad2;
	uint16_t lid;
	uint8_t pad3[10];
	uint8_t link_layer;
	uint8_t flags;
	uint32_t pad4;
};

union abi_gid {
	uint8_t raw[16];
	uint64_t pad;
};

struct abi_sge {
	uint64_t addr;
	uint32_t length;
	uint32_t lkey;
};

struct abi_mr { // prefix
	void *pad0[3];
	size_t pad1;
	uint32_t pad2;
	uint32_t lkey;
	uint32_t rkey;
};

struct abi_mw { // prefix
	void *pad[2];
	uint32_t rkey;
};

struct abi_send_wr {
	uint64_t wr_id;
	struct abi_send_wr *next;
	struct abi_sge *sg_list;
	int num_sge;
	uint32_t opcode;
	unsigned int send_flags;
	uint32_t imm_data;
	uint64_t remote_addr; // wr.rdma.remote_addr
	uint32_t rkey; // wr.rdma.rkey
	uint64_t pad0[2];
	uint32_t pad1;
	struct abi_mw *bind_window; // bind_mw.mw
	uint32_t bind_rkey; // bind_mw.rkey
	struct abi_mr *bind_region; // bind_mw.bind_info.mr
	uint64_t bind_addr; // bind_mw.bind_info.addr
	uint64_t bind_length; // bind_mw.bind_info.length
	unsigned int bind_access; // bind_mw.bind_info.mw_access_flags
};

struct abi_recv_wr {
	uint64_t wr_id;
	struct abi_recv_wr *next;
	struct abi_sge *sg_list;
	int num_sge;
};

struct abi_wc {
	uint64_t wr_id;
	uint32_t status;
	uint32_t pad0;
	uint32_t vendor_err;
	uint32_t byte_len;
	uint32_t imm_data;
	uint32_t pad1[2];
	unsigned int wc_flags;
	uint16_t pad2[3];
};

struct abi_comp_channel { // prefix
	void *pad;
	int fd;
};

struct abi_cq { // prefix
	struct abi_context *context;
	void *pad0[2];
	uint32_t pad1;
	int cqe;
};

struct abi_qp { // prefix
	struct abi_context *context;
	void *pad0[5];
	uint32_t pad1;
	uint32_t qp_num;
};

struct abi_context { // prefix
	struct abi_device *device;
	void *pad0[7];
	struct abi_mw *(*alloc_mw)(struct abi_pd *, unsigned int); // ops.alloc_mw
	void *pad1;
	int (*dealloc_mw)(struct abi_mw *); // ops.dealloc_mw
	void *pad2;
	int (*poll_cq)(struct abi_cq *, int, struct abi_wc *); // ops.poll_cq
	int (*req_notify_cq)(struct abi_cq *, int); // ops.req_notify_cq
	void *pad3[12];
	int (*post_send)(struct abi_qp *, struct abi_send_wr *, struct abi_send_wr **); // ops.post_send
	int (*post_recv)(struct abi_qp *, struct abi_recv_wr *, struct abi_recv_wr **); // ops.post_recv
	void *pad4[5];
	int cmd_fd;
	int async_fd;
};

struct abi_qp_init_attr {
	void *pad0;
	struct abi_cq *send_cq;
	struct abi_cq *recv_cq;
	void *pad1;
	uint32_t max_send_wr; // cap.max_send_wr
	uint32_t max_recv_wr; // cap.max_recv_wr
	uint32_t max_send_sge; // cap.max_send_sge
	uint32_t max_recv_sge; // cap.max_recv_sge
	uint32_t max_inline_data; // cap.max_inline_data
	uint32_t qp_type;
	int pad2;
};

struct abi_qp_attr {
	uint32_t qp_state;
	uint32_t pad0;
	uint32_t path_mtu;
	uint32_t pad1[2];
	uint32_t rq_psn;
	uint32_t sq_psn;
	uint32_t dest_qp_num;
	unsigned int qp_access_flags;
	uint32_t pad2[5];
	uint8_t dgid[16]; // ah_attr.grh.dgid
	uint32_t pad3;
	uint8_t sgid_index; // ah_attr.grh.sgid_index
	uint8_t hop_limit; // ah_attr.grh.hop_limit
	uint8_t traffic_class; // ah_attr.grh.traffic_class
	uint16_t dlid; // ah_attr.dlid
	uint8_t sl; // ah_attr.sl
	uint8_t pad4[2];
	uint8_t is_global; // ah_attr.is_global
	uint8_t path_port; // ah_attr.port_num
	uint64_t pad5[4];
	uint16_t pkey_index;
	uint16_t pad6[2];
	uint8_t max_rd_atomic;
	uint8_t max_dest_rd_atomic;
	uint8_t min_rnr_timer;
	uint8_t port_num;
	uint8_t timeout;
	uint8_t retry_cnt;
	uint8_t rnr_retry;
	uint32_t pad7[2];
};

struct abi_async_event {
	uintptr_t element;
	uint32_t event_type;
};

// The exported functions, each named as its symbol is after "ibv_".
struct library {
	struct abi_device **(*get_device_list)(int *);
	void (*free_device_list)(struct abi_device **);
	const char *(*get_device_name)(struct abi_device *);
	struct abi_context *(*open_device)(struct abi_device *);
	int (*close_device)(struct abi_context *);
	int (*query_device)(struct abi_context *, struct abi_device_attr *);
	int (*query_port)(struct abi_context *, uint8_t, struct abi_port_attr *);
	int (*query_gid)(struct abi_context *, uint8_t, int, union abi_gid *);
	int (*get_async_event)(struct abi_context *, struct abi_async_event *);
	void (*ack_async_event)(struct abi_async_event *);
	const char *(*event_type_str)(unsigned int);
	struct abi_pd *(*alloc_pd)(struct abi_context *);
	int (*dealloc_pd)(struct abi_pd *);
	struct abi_mr *(*reg_mr)(struct abi_pd *, void *, size_t, int);
	struct abi_mr *(*reg_mr_iova2)(struct abi_pd *, void *, size_t, uint64_t, unsigned int);
	int (*dereg_mr)(struct abi_mr *);
	struct abi_comp_channel *(*create_comp_channel)(struct abi_context *);
	int (*destroy_comp_channel)(struct abi_comp_channel *);
	struct abi_cq *(*create_cq)(struct abi_context *, int, void *, struct abi_comp_channel *, int);
	int (*destroy_cq)(struct abi_cq *);
	int (*get_cq_event)(struct abi_comp_channel *, struct abi_cq **, void **);
	void (*ack_cq_events)(struct abi_cq *, unsigned int);
	struct abi_qp *(*create_qp)(struct abi_pd *, struct abi_qp_init_attr *);
	int (*modify_qp)(struct abi_qp *, struct abi_qp_attr *, int);
	int (*destroy_qp)(struct abi_qp *);
};

struct cma_event_channel {
	int fd;
};

struct cma_cm_id { // prefix
	struct abi_context *verbs;
	void *pad[3];
	struct sockaddr_storage source; // route.addr.src_storage
	struct sockaddr_storage destination; // route.addr.dst_storage
};

struct cma_conn_param {
	const void *private_data;
	uint8_t private_data_len;
	uint8_t responder_resources;
	uint8_t initiator_depth;
	uint8_t pad0;
	uint8_t retry_count;
	uint8_t rnr_retry_count;
	uint8_t pad1;
	uint32_t qp_num;
};

struct cma_cm_event { // prefix
	struct cma_cm_id *id;
	void *pad;
	uint32_t event;
	int status;
	struct cma_conn_param conn; // param.conn
};

// The same for librdmacm, after "rdma_".
struct cm_library {
	struct cma_event_channel *(*create_event_channel)(void);
	void (*destroy_event_channel)(struct cma_event_channel *);
	int (*get_cm_event)(struct cma_event_channel *, struct cma_cm_event **);
	int (*ack_cm_event)(struct cma_cm_event *);
	const char *(*event_str)(unsigned int);
	int (*create_id)(struct cma_event_channel *, struct cma_cm_id **, void *, unsigned int);
	int (*migrate_id)(struct cma_cm_id *, struct cma_event_channel *);
	int (*destroy_id)(struct cma_cm_id *);
	int (*bind_addr)(struct cma_cm_id *, struct sockaddr *);
	int (*listen)(struct cma_cm_id *, int);
	int (*resolve_addr)(struct cma_cm_id *, struct sockaddr *, struct sockaddr *, int);
	int (*resolve_route)(struct cma_cm_id *, int);
	int (*init_qp_attr)(struct cma_cm_id *, struct abi_qp_attr *, int *);
	int (*connect)(struct cma_cm_id *, struct cma_conn_param *);
	int (*establish)(struct cma_cm_id *);
	int (*accept)(struct cma_cm_id *, struct cma_conn_param *);
	int (*disconnect)(struct cma_cm_id *);
};
