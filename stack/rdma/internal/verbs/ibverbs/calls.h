// Go cannot call a C function pointer, so each call into libibverbs has a
// wrapper here. One that returns int gives 0 or an errno value, unless it says
// otherwise; one that returns a pointer gives NULL and sets errno.

#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "abi.h"

#ifndef __GLIBC__
#define dlvsym(handle, name, version) dlsym(handle, name) // musl knows only default versions
#endif

// load returns 0, or -1 with the loader's words in why. The library stays
// loaded, as it cannot unload the drivers that it has loaded in turn.
static inline int load(struct library *lib, const char *file, char *why, size_t room) {
	void *handle = dlopen(file, RTLD_NOW);
#define FIND(name, version) (lib->name = dlvsym(handle, "ibv_" #name, "IBVERBS_" version))
	if (handle && FIND(get_device_list, "1.1") && FIND(free_device_list, "1.1") && FIND(get_device_name, "1.1") &&
	    FIND(open_device, "1.1") && FIND(close_device, "1.1") &&
	    FIND(query_device, "1.1") && FIND(query_port, "1.1") && FIND(query_gid, "1.1") &&
	    FIND(get_async_event, "1.1") && FIND(ack_async_event, "1.1") && FIND(event_type_str, "1.1") &&
	    FIND(alloc_pd, "1.1") && FIND(dealloc_pd, "1.1") && FIND(reg_mr, "1.1") && FIND(dereg_mr, "1.1") &&
	    FIND(create_comp_channel, "1.0") && FIND(destroy_comp_channel, "1.0") &&
	    FIND(create_cq, "1.1") && FIND(destroy_cq, "1.1") &&
	    FIND(get_cq_event, "1.1") && FIND(ack_cq_events, "1.1") &&
	    FIND(create_qp, "1.1") && FIND(modify_qp, "1.1") && FIND(destroy_qp, "1.1")) {
		FIND(reg_mr_iova2, "1.8"); // from rdma-core 28 on
		return 0;
	}
#undef FIND
	snprintf(why, room, "%s", dlerror());
	return -1;
}

// Calls and drivers return the errno value, or its negative, or -1 with errno set.
static inline int error_of(int result) { return result == -1 ? (errno ? errno : EINVAL) : result < 0 ? -result : result; }

static inline struct abi_context *open_device(struct library *lib, const char *name) {
	int count = 0, error = ENODEV;
	struct abi_context *context = NULL;
	struct abi_device **list = lib->get_device_list(&count);
	if (!list)
		return NULL;
	for (int i = 0; i < count; i++) {
		if (strcmp(lib->get_device_name(list[i]), name) == 0) {
			context = lib->open_device(list[i]);
			error = errno;
			break;
		}
	}
	lib->free_device_list(list);
	errno = error;
	return context;
}

static inline int close_device(struct library *lib, struct abi_context *c) { return error_of(lib->close_device(c)); }
static inline int query_device(struct library *lib, struct abi_context *c, struct abi_device_attr *a) { return error_of(lib->query_device(c, a)); }
static inline int query_port(struct library *lib, struct abi_context *c, uint8_t port, struct abi_port_attr *a) { return error_of(lib->query_port(c, port, a)); }
static inline struct abi_pd *alloc_pd(struct library *lib, struct abi_context *c) { return lib->alloc_pd(c); }
static inline int dealloc_pd(struct library *lib, struct abi_pd *pd) { return error_of(lib->dealloc_pd(pd)); }
static inline int dereg_mr(struct library *lib, struct abi_mr *mr) { return error_of(lib->dereg_mr(mr)); }
static inline struct abi_comp_channel *create_channel(struct library *lib, struct abi_context *c) { return lib->create_comp_channel(c); }
static inline int destroy_channel(struct library *lib, struct abi_comp_channel *ch) { return error_of(lib->destroy_comp_channel(ch)); }
static inline struct abi_cq *create_cq(struct library *lib, struct abi_context *c, int n, struct abi_comp_channel *ch) { return lib->create_cq(c, n, NULL, ch, 0); }
static inline int destroy_cq(struct library *lib, struct abi_cq *cq) { return error_of(lib->destroy_cq(cq)); }
static inline struct abi_qp *create_qp(struct library *lib, struct abi_pd *pd, struct abi_qp_init_attr *a) { return lib->create_qp(pd, a); }
static inline int modify_qp(struct library *lib, struct abi_qp *qp, struct abi_qp_attr *a, int mask) { return error_of(lib->modify_qp(qp, a, mask)); }
static inline int destroy_qp(struct library *lib, struct abi_qp *qp) { return error_of(lib->destroy_qp(qp)); }
static inline struct abi_mw *alloc_window(struct abi_context *c, struct abi_pd *pd) { return c->alloc_mw(pd, ABI_MW_TYPE_2); }
static inline int dealloc_window(struct abi_context *c, struct abi_mw *mw) { return error_of(c->dealloc_mw(mw)); }
static inline int arm_cq(struct abi_cq *cq) { return error_of(cq->context->req_notify_cq(cq, 0)); }

// Bytes are looked at only after their completion, so the bus may reorder the
// writes, which some processors need for full speed. A device that cannot ignores it.
static inline struct abi_mr *reg_mr(struct library *lib, struct abi_pd *pd, void *p, size_t n, int access) {
	if (!lib->reg_mr_iova2)
		return lib->reg_mr(pd, p, n, access);
	return lib->reg_mr_iova2(pd, p, n, (uintptr_t)p, access | ABI_ACCESS_RELAXED_ORDERING);
}

static inline int query_gid(struct library *lib, struct abi_context *c, uint8_t port, int index, uint8_t *raw) {
	union abi_gid gid = {0};
	int error = error_of(lib->query_gid(c, port, index, &gid));
	memcpy(raw, gid.raw, sizeof gid.raw);
	return error;
}

// Events are acknowledged as they are taken, or destroying their queue would hang.

static inline int take_cq_event(struct library *lib, struct abi_comp_channel *channel, struct abi_cq **cq) {
	void *unused;
	errno = 0;
	int error = error_of(lib->get_cq_event(channel, cq, &unused));
	if (!error)
		lib->ack_cq_events(*cq, 1);
	return error;
}

struct event {
	uint32_t kind, qpn;
	uint8_t port;
	const char *text;
};

static inline int take_async_event(struct library *lib, struct abi_context *context, struct event *out) {
	struct abi_async_event event;
	errno = 0;
	int error = error_of(lib->get_async_event(context, &event));
	if (error)
		return error;
	*out = (struct event){.kind = event.event_type, .text = lib->event_type_str(event.event_type)};
	int port;
	switch (event.event_type) {
	case ABI_EVENT_QP_FATAL:
	case ABI_EVENT_QP_REQ_ERR:
	case ABI_EVENT_QP_ACCESS_ERR:
		out->qpn = ((struct abi_qp *)event.element)->qp_num; // alive until the acknowledgement
		break;
	case ABI_EVENT_PORT_ACTIVE:
	case ABI_EVENT_PORT_ERR:
	case ABI_EVENT_LID_CHANGE:
	case ABI_EVENT_PKEY_CHANGE:
	case ABI_EVENT_SM_CHANGE:
	case ABI_EVENT_CLIENT_REREGISTER:
	case ABI_EVENT_GID_CHANGE:
		memcpy(&port, &event.element, sizeof port);
		out->port = port;
	}
	lib->ack_async_event(&event);
	return 0;
}

// poll_cq returns the number of completions, or a negative one.
static inline int poll_cq(struct abi_cq *cq, struct abi_wc *wc, int room) {
	int n = cq->context->poll_cq(cq, room, wc);
	for (int i = 0; i < n; i++)
		wc[i].imm_data = ntohl(wc[i].imm_data);
	return n;
}

// A request is a work request without pointers, so that Go may hold it.
struct request {
	uint64_t id;
	struct abi_sge local; // with ABI_SEND_INLINE, addr is an offset into the inline bytes
	uint64_t remote_addr;
	uint32_t rkey, imm, opcode, flags;
};

enum { CHAIN = 64 }; // requests behind one doorbell

static inline int post_sends(struct abi_qp *qp, struct request *r, int n, uint8_t *inline_bytes) {
	struct abi_send_wr chain[CHAIN], *bad;
	for (int i = 0; n > 0; n--, r++) {
		if (r->flags & ABI_SEND_INLINE)
			r->local.addr += (uintptr_t)inline_bytes;
		int last = n == 1 || i == CHAIN - 1;
		chain[i] = (struct abi_send_wr){
			.wr_id = r->id,
			.next = last ? NULL : &chain[i + 1],
			.sg_list = &r->local,
			.num_sge = r->local.length != 0, // to some cards an entry of length 0 means 2 GiB
			.opcode = r->opcode,
			.send_flags = r->flags,
			.imm_data = htonl(r->imm),
			.remote_addr = r->remote_addr,
			.rkey = r->rkey,
		};
		int error = last ? error_of(qp->context->post_send(qp, chain, &bad)) : 0;
		if (error)
			return error;
		i = last ? 0 : i + 1;
	}
	return 0;
}

static inline int post_receives(struct abi_qp *qp, struct request *r, int n) {
	struct abi_recv_wr chain[CHAIN], *bad;
	for (int i = 0; n > 0; n--, r++) {
		int last = n == 1 || i == CHAIN - 1;
		chain[i] = (struct abi_recv_wr){
			.wr_id = r->id,
			.next = last ? NULL : &chain[i + 1],
			.sg_list = &r->local,
			.num_sge = r->local.length != 0,
		};
		int error = last ? error_of(qp->context->post_recv(qp, chain, &bad)) : 0;
		if (error)
			return error;
		i = last ? 0 : i + 1;
	}
	return 0;
}

// bind_window opens n bytes at addr to the peer of qp alone, under a new mw->rkey.
static inline int bind_window(struct abi_qp *qp, uint64_t id, struct abi_mw *mw, struct abi_mr *mr, uint64_t addr, uint64_t n, unsigned int access) {
	struct abi_send_wr *bad, wr = {
		.wr_id = id,
		.opcode = ABI_WR_BIND_MW,
		.bind_window = mw,
		.bind_rkey = (mw->rkey & ~0xffu) | ((mw->rkey + 1) & 0xff), // the low byte is ours to change
		.bind_region = mr,
		.bind_addr = addr,
		.bind_length = n,
		.bind_access = access,
	};
	int error = error_of(qp->context->post_send(qp, &wr, &bad));
	if (!error)
		mw->rkey = wr.bind_rkey;
	return error;
}

static inline int invalidate_window(struct abi_qp *qp, uint64_t id, struct abi_mw *mw) {
	struct abi_send_wr *bad, wr = {.wr_id = id, .opcode = ABI_WR_LOCAL_INV, .imm_data = mw->rkey}; // shares the key's place
	return error_of(qp->context->post_send(qp, &wr, &bad));
}
